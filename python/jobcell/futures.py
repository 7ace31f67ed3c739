"""A job as a future, and what comes of it."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from .client import Job
from .report import Report
from .transport import AgentError, Error


@dataclass(frozen=True)
class Result:
    """A job that has ended. Its output is fetched when it is first used."""

    job: Job
    report: Report

    @cached_property
    def stdout(self) -> bytes:
        return self.job.log()

    @cached_property
    def stderr(self) -> bytes:
        return self.job.log(stderr=True)

    @property
    def text(self) -> str:
        """The standard output as UTF-8, with U+FFFD for what is not."""
        return self.stdout.decode(errors="replace")


class JobError(Error):
    """A job did not succeed."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result
        self.job = result.job
        self.report = result.report

    def __str__(self) -> str:
        return f"job {self.job.id}: {self.report.message}; see `jobcell logs --stderr {self.job.id}`"


class OutOfMemory(JobError):
    """The kernel killed a process of the job. `report.oom.limit` says at whose limit."""


class TimedOut(JobError):
    """The job was stopped at its `timeout` or its `cpu_time`."""


_ERRORS = {"out_of_memory": OutOfMemory, "timed_out": TimedOut, "cpu_time_exceeded": TimedOut}


class Future(concurrent.futures.Future[Result]):
    """A future for one job. To its base class it is pending until the job has ended, so it can always be canceled."""

    def __init__(self, job: Job, *, check: bool, is_named: bool) -> None:
        super().__init__()
        self.job = job
        self._check = check
        self._is_named = is_named
        self._has_started = False
        self._is_unwanted = False

    def __repr__(self) -> str:
        state = (
            "cancelled" if self.cancelled() else "done" if self.done() else "running" if self.running() else "queued"
        )
        return f"<jobcell.Future of job {self.job.id}: {state}>"

    def running(self) -> bool:
        """Whether the job has started and not ended."""
        return self._has_started and not self.done()

    def cancel(self) -> bool:
        """Cancels the job, also if it runs. False if it had ended."""
        if not self.done():
            self._is_unwanted = True
            report = None if self.job.kill() else self.job.report()
            if report is None or report.outcome == "canceled":
                super().cancel()
        return self.cancelled()

    def _settle(self, ending: Report | Exception) -> None:
        """Called once. Only now do `wait` and `as_completed` learn of a cancel, so that the job has gone by then."""
        if isinstance(ending, Report) and ending.outcome == "canceled" and self._is_unwanted:
            super().cancel()
        if not self.set_running_or_notify_cancel():
            return
        if isinstance(ending, Exception):
            self.set_exception(ending)
        elif ending.succeeded or not self._check:
            self.set_result(Result(self.job, ending))
        else:
            self.set_exception(_ERRORS.get(ending.outcome, JobError)(Result(self.job, ending)))


def as_completed(futures: Iterable[Future], timeout: float | None = None) -> Iterator[Future]:
    """That of `concurrent.futures`, with a type that keeps `job`."""
    return cast("Iterator[Future]", concurrent.futures.as_completed(futures, timeout))


def split(id: str) -> tuple[str, range]:
    """The submission that an id is of, and its indexes there. A job outside an array has 0."""
    submission, _, indexes = id.partition(":")
    first, _, last = indexes.partition("-")
    return submission, range(int(first or 0), int(last or first or 0) + 1)


def cancel_all(futures: Iterable[Future]) -> None:
    """Takes one request for neighbours in an array. The last go first, so that none makes room for another."""
    runs: list[tuple[Job, int, int]] = []
    for future in futures:
        if future.done():
            continue
        future._is_unwanted = True
        submission, (index,) = split(future.job.id)
        if runs and (runs[-1][0].id, runs[-1][2]) == (submission, index - 1):
            runs[-1] = (runs[-1][0], runs[-1][1], index)
        else:
            runs.append((future.job.client.job(submission), index, index))
    for whole, first, last in reversed(runs):
        try:
            (whole.client.job(f"{whole.id}:{first}-{last}") if last else whole).kill()
        except AgentError as error:
            if error.code != "not_found":
                raise
