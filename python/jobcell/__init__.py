"""Runs commands in jobcell's queue, under resource limits.

with jobcell.Executor(memory="2G") as executor:
    for result in executor.map(["xz", "-9"], paths):
        print(result.report.usage.memory_peak_bytes)
"""

from concurrent.futures import CancelledError, wait

from .client import Client, Job
from .executor import Executor
from .futures import Future, JobError, OutOfMemory, Result, TimedOut, as_completed
from .options import Argument, Command, Options
from .report import Cleanup, Oom, Outcome, Report, Usage
from .transport import AgentError, Error

__all__ = [
    "AgentError",
    "Argument",
    "CancelledError",
    "Cleanup",
    "Client",
    "Command",
    "Error",
    "Executor",
    "Future",
    "Job",
    "JobError",
    "Oom",
    "Options",
    "OutOfMemory",
    "Outcome",
    "Report",
    "Result",
    "TimedOut",
    "Usage",
    "as_completed",
    "wait",
]
