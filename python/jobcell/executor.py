"""The executor."""

from __future__ import annotations

import concurrent.futures
from collections import deque
from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Literal

from .client import Client, each
from .follower import Follower
from .futures import Future, Result, cancel_all
from .options import Argument, Command, Options, words

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Executor(concurrent.futures.Executor):
    """Runs commands where another executor runs functions. The agent decides how many run at once.

    The options are those of every job that does not give its own. With `check=False`, a job that fails has a result
    like any other, in place of a JobError.
    """

    def __init__(self, client: Client | None = None, *, check: bool = True, **options: Unpack[Options]) -> None:
        self.client = client or Client()
        self._check = check
        self._options = options
        self._follower = Follower(self.client)
        self._is_shut_down = False

    def submit(  # type: ignore[override]
        self, command: Command, /, *arguments: Argument, **options: Unpack[Options]
    ) -> Future:
        """Queues a job: `submit("xz", "-9", path)` or `submit(["xz", "-9", path])`."""
        return self._submit(words(command) + words(arguments), None, options)[0]

    def submit_each(self, command: Command, items: Iterable[Argument], /, **options: Unpack[Options]) -> list[Future]:
        """Queues a job for each item, in one request. The item takes the place of `{}`, or else comes last."""
        listed = each(items)
        return self._submit(words(command), listed, options) if listed else []

    def map(  # type: ignore[override]
        self, command: Command, items: Iterable[Argument], /, **options: Unpack[Options]
    ) -> Iterator[Result]:
        """The results of `submit_each`, in order. Leaving early, as at a failure, cancels the rest if it has no id."""
        futures = deque(self.submit_each(command, items, **options))

        def results() -> Iterator[Result]:
            try:
                while futures:
                    yield futures[0].result()
                    futures.popleft()
            finally:
                if not {**self._options, **options}.get("id"):
                    cancel_all(futures)

        return results()

    def _submit(self, command: list[str], items: list[str] | None, own: Options) -> list[Future]:
        options: Options = {**self._options, **own}
        if "env" in options:
            options["env"] = {**(self._options.get("env") or {}), **(own.get("env") or {})}
        is_named = bool(options.get("id"))

        def submit() -> tuple[list[Future], bool]:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            whole, is_new = self.client._submit(command, items, options)
            ids = [f"{whole.id}:{index + 1}" for index in range(len(items))] if items else [whole.id]
            return [Future(self.client.job(id), check=self._check, is_named=is_named) for id in ids], is_new

        return self._follower.add(submit, is_named=is_named)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more jobs. `cancel_futures` cancels those that have not started. The agent stays."""
        self._is_shut_down = True
        if cancel_futures:
            cancel_all(future for future in self._follower.unsettled() if not future.running())
        if wait:
            self._follower.join()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        """Waits for all jobs. Ctrl-C cancels those without an id, and leaves the others to run on."""
        try:
            if not isinstance(error, KeyboardInterrupt):
                self.shutdown()
                return False
        except KeyboardInterrupt:
            self._abandon()
            raise
        self._abandon()
        return False

    def _abandon(self) -> None:
        self._is_shut_down = True
        cancel_all(future for future in self._follower.unsettled() if not future._is_named)
