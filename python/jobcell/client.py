"""The queue's requests."""

from __future__ import annotations

import json
import os
import re
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from signal import SIGTERM
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

from .options import Argument, Command, Options, encode, text, words
from .report import Report
from .transport import LOST, Transport

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Seconds that one request waits for news.
LONG_POLL = 60
_UNREPEATABLE = ("/signal", "/retry", "/exec")


def _umask() -> int | None:
    """`os.umask` can only be read by changing it, for all threads."""
    found = re.search(rb"^Umask:\s*(\d+)", Path("/proc/self/status").read_bytes(), re.MULTILINE)
    return int(found[1], 8) if found else None


class Client:
    """Speaks to the agent in `home`, by default the one that `jobcell` uses, and starts it with `program`."""

    def __init__(
        self, home: str | os.PathLike[str] | None = None, *, program: str | os.PathLike[str] = "jobcell"
    ) -> None:
        self._transport = Transport(home, program)

    def request(self, method: Literal["GET", "POST", "PUT", "DELETE"], path: str, /, **fields: Any) -> Any:
        """Any request of the API that answers in JSON. `path` is what follows `/v1/`."""
        repeatable = not path.endswith(_UNREPEATABLE)
        if (method, path) == ("POST", "jobs") and not fields.get("id"):
            fields.setdefault("token", f"t{uuid.uuid4().hex}")
        return self._transport.send(method, quote(path, "/:"), fields, json.load, repeatable=repeatable)

    def submit(self, command: Command, /, *arguments: Argument, **options: Unpack[Options]) -> Job:
        """Queues a job, with this process's directory, environment and umask."""
        return self._submit(words(command) + words(arguments), None, options)[0]

    def submit_each(self, command: Command, items: Iterable[Argument], /, **options: Unpack[Options]) -> Job:
        """Queues an array with a job for each item, which takes the place of `{}`, or else is the last argument."""
        return self._submit(words(command), each(items), options)[0]

    def _submit(self, command: list[str], items: list[str] | None, options: Mapping[str, Any]) -> tuple[Job, bool]:
        """Also tells whether the job is new."""
        environment = {name: value for name, value in os.environb.items() if name and b"=" not in name}
        fields = encode({"inherit": environment, "directory": os.getcwd(), "umask": _umask(), **options})
        answer = self.request("POST", "jobs", **fields, command=command, each=items)
        for notice in answer["notices"]:
            warnings.warn(notice, stacklevel=3)
        return self.job(answer["id"]), answer["created"]

    def job(self, id: str | int) -> Job:
        """A job or an array that was submitted before, by anything."""
        return Job(str(id), self)

    def jobs(self, id: str = "all", only: Literal["all", "unfinished", "failed"] = "all") -> Iterator[dict[str, Any]]:
        """The jobs, as `jobcell ps --json` gives them."""
        page = None
        while True:
            answer = self.request("GET", "jobs", id=id, only=only, page=page)
            yield from answer["jobs"]
            if not (page := answer.get("next")):
                return

    def status(self) -> dict[str, Any]:
        """The agent's capacity and load, as `jobcell status --json` gives them."""
        return dict(self.request("GET", "agent"))


def each(items: Iterable[Argument]) -> list[str]:
    if isinstance(items, str | bytes):
        raise TypeError("the items are one string, which would make a job of each letter: give a list")
    return [text(item) for item in items]


@dataclass(frozen=True)
class Job:
    """A job, an array, or a range of one."""

    id: str
    client: Client = field(repr=False, compare=False)

    def show(self) -> dict[str, Any]:
        """All about it, as `jobcell show --json` gives it."""
        return dict(self.client.request("GET", f"jobs/{self.id}"))

    def report(self) -> Report | None:
        """How one job ended; None until it has, and for an array."""
        report = self.show().get("report")
        return Report.from_json(report) if report else None

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until all of it has ended, and tells whether it succeeded. The jobs go on after a TimeoutError."""
        tally = self.client.request("GET", f"jobs/{self.id}/wait", timeout=timeout and f"{max(timeout, 0):.3f}")
        if tally["queued"] + tally["held"] + tally["running"]:
            raise TimeoutError(f"job {self.id} has not ended after {timeout} s")
        return not tally["failed"]

    def kill(self, signal: int = SIGTERM) -> int:
        """Cancels what has not ended, and tells how many jobs that was."""
        return int(self.client.request("POST", f"jobs/{self.id}/kill", signal=signal)["count"])

    def release(self) -> None:
        """Lets what is held start."""
        self.client.request("POST", f"jobs/{self.id}/release")

    def remove(self) -> None:
        """Removes it, with its reports and logs. It must have ended."""
        self.client.request("DELETE", f"jobs/{self.id}")

    def log(self, *, stderr: bool = False, last: int | None = None) -> bytes:
        """What one job has written so far, or the `last` bytes of it."""
        return b"".join(self._read(stderr, last, None))

    def follow(self, *, stderr: bool = False) -> Iterator[bytes]:
        """What one job writes, in pieces as it comes, until it has ended."""
        return self._read(stderr, None, LONG_POLL)

    def _read(self, stderr: bool, last: int | None, wait: int | None) -> Iterator[bytes]:
        position = None
        while True:
            fields = {"stderr": stderr, "wait": wait, "from": position, "last": None if position else last}
            with self.client._transport.send("GET", f"jobs/{quote(self.id, ':')}/logs", fields, lambda it: it) as body:
                file, _, offset = body.headers["Jobcell-Start"].rpartition("-")
                size, count = int(body.headers["Content-Length"]), 0
                while count < size:
                    try:
                        piece = body.read1(1 << 20)
                    except LOST:
                        break
                    if not piece:
                        break
                    count += len(piece)
                    yield piece
            if count < size:
                position = f"{file}-{int(offset) + count}"
            elif not (wait and (position := body.headers["Jobcell-Next"])):
                return
