"""One thread that reads the agent's events, and settles any number of futures by them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from .client import LONG_POLL, Client
from .futures import Future, split
from .report import Report
from .transport import AgentError

_BEYOND_ALL_EVENTS = 1 << 62


class Follower:
    """The thread lives while there is a future to settle."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # Held from before a submit until its futures are here, so that no event of theirs is passed over.
        self._lock = threading.Lock()
        # By submission and index: each future, with the last event from before it was submitted.
        self._waiting: dict[str, dict[int, list[tuple[Future, int]]]] = {}
        self._thread: threading.Thread | None = None
        # Futures that have been taken from there, and may not be settled yet.
        self._taken: set[Future] = set()
        self._settled = threading.Condition(self._lock)

    def add(self, submit: Callable[[], tuple[list[Future], bool]], *, is_named: bool) -> list[Future]:
        """`submit` gives the futures of one submission, and whether it is new."""
        with self._lock:
            # A name may have been used before, and what happened to that job is no news of this one.
            since = self._last_event() if is_named or not self._thread else 0
            futures, is_new = submit()
            for future in futures:
                submission, (index,) = split(future.job.id)
                self._waiting.setdefault(submission, {}).setdefault(index, []).append((future, since))
            if not self._thread:
                self._thread = threading.Thread(target=self._run, args=[since], name="jobcell", daemon=True)
                self._thread.start()
        if not is_new:
            self._look_up(submission)
        return futures

    def unsettled(self) -> list[Future]:
        with self._lock:
            return self._all()

    def _all(self) -> list[Future]:
        return [future for jobs in self._waiting.values() for all in jobs.values() for future, _ in all]

    def join(self) -> None:
        """Waits until every future is settled, and its callbacks have run."""
        with self._settled:
            self._settled.wait_for(lambda: not self._waiting and not self._taken)

    def _settle(self, futures: list[Future], ending: Report | Exception) -> None:
        try:
            for future in futures:
                future._settle(ending)
        finally:
            with self._settled:
                self._taken.difference_update(futures)
                if not self._waiting:
                    self._settled.notify_all()

    def _last_event(self) -> int:
        return int(self._client.request("GET", "events", after=_BEYOND_ALL_EVENTS)["next"])

    def _run(self, after: int) -> None:
        compared = time.monotonic()
        try:
            while self._goes_on():
                page = self._client.request("GET", "events", after=after, wait=LONG_POLL)
                after = page["next"]
                for event in page["events"]:
                    self._hear(event)
                if not page["more"] and time.monotonic() - compared >= LONG_POLL:
                    self._compare()
                    compared = time.monotonic()
        except Exception as error:
            with self._lock:
                left, self._waiting, self._thread = self._all(), {}, None
                self._taken.update(left)
            self._settle(left, error)

    def _goes_on(self) -> bool:
        with self._lock:
            if not self._waiting:
                self._thread = None
            return bool(self._thread)

    def _hear(self, event: dict[str, Any]) -> None:
        # The agent may run a job again that ran out of memory.
        if event.get("report", {}).get("outcome") == "out_of_memory":
            with self._lock:
                is_ours = split(event["id"])[0] in self._waiting
            if is_ours:
                self._look_up(event["id"])
        elif event["kind"] not in ("submitted", "removed"):
            self._learn(event, event["seq"])

    def _compare(self) -> None:
        """Catches up on events that were pruned while this process was stopped, or lost with a damaged store."""
        futures = self.unsettled()
        unfinished = {job["id"] for job in self._client.jobs(only="unfinished")} if futures else set()
        for future in futures:
            if future.job.id not in unfinished:
                self._look_up(future.job.id)

    def _look_up(self, id: str) -> None:
        try:
            for job in self._client.jobs(id):
                self._learn(job, _BEYOND_ALL_EVENTS)
        except AgentError as error:
            if error.code != "not_found":
                raise
            self._settle(self._find(id, _BEYOND_ALL_EVENTS, take=True), error)

    def _learn(self, news: dict[str, Any], seq: int) -> None:
        """Takes an event or a job: each has an id, a state and perhaps a report."""
        has_ended = news["state"] == "ended" and "report" in news
        futures = self._find(news["id"], seq, take=has_ended)
        for future in futures:
            future._has_started = news["state"] not in ("queued", "held")
        if futures and has_ended:
            self._settle(futures, Report.from_json(news["report"]))

    def _find(self, id: str, seq: int, *, take: bool) -> list[Future]:
        """The futures of these jobs to which this event is news."""
        submission, indexes = split(id)
        found: list[Future] = []
        with self._lock:
            jobs = self._waiting.get(submission, {})
            for index in list(jobs) if ":" not in id else indexes if jobs else ():
                all = jobs.get(index, [])
                found += [future for future, since in all if since < seq]
                if take:
                    all[:] = [(future, since) for future, since in all if since >= seq]
                    if not all:
                        jobs.pop(index, None)
            if not jobs:
                self._waiting.pop(submission, None)
            if take:
                self._taken.update(found)
        return found
