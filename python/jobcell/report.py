"""How a job ended."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, Literal

Outcome = Literal[
    "exited",
    "signaled",
    "out_of_memory",
    "timed_out",
    "cpu_time_exceeded",
    "disk_exceeded",
    "unhealthy",
    "canceled",
    "failed_to_start",
    "lost",
]


@dataclass(frozen=True)
class Usage:
    """What the job used. What was not measured is None."""

    wall_seconds: float | None
    cpu_seconds: float | None
    cpu_throttled_seconds: float | None
    memory_peak_bytes: int | None
    memory_peak_with_cache_bytes: int | None
    io_read_bytes: int | None
    io_write_bytes: int | None
    disk_peak_bytes: int | None
    output_lost_bytes: int | None
    refused_forks: int | None


@dataclass(frozen=True)
class Oom:
    """How many processes the kernel killed for lack of memory, and at whose limit."""

    kills: int
    limit: Literal["job", "ancestor", "host", "unknown"] | None


@dataclass(frozen=True)
class Cleanup:
    """Whether all of the job has gone."""

    state: Literal["complete", "stuck"]
    stragglers: int
    left: list[str]


@dataclass(frozen=True)
class Report:
    """A job's report. `json` is the whole of it, as the agent gave it."""

    outcome: Outcome
    exit_code: int | None
    signal: int | None
    exit_status: int
    message: str
    oom: Oom
    usage: Usage
    cleanup: Cleanup
    json: dict[str, Any] = field(repr=False)

    @property
    def succeeded(self) -> bool:
        """Whether the job ended by itself with exit code 0, and its outputs came back."""
        return self.exit_status == 0

    @classmethod
    def from_json(cls, json: dict[str, Any]) -> Report:
        """Reads a report, such as that of `jobcell run --report`."""

        def known(kind: type[Any], values: dict[str, Any]) -> dict[str, Any]:
            return {it.name: values.get(it.name) for it in fields(kind)}

        kinds: dict[str, type[Any]] = {"oom": Oom, "usage": Usage, "cleanup": Cleanup}
        parts = {name: kind(**known(kind, json[name])) for name, kind in kinds.items()}
        return cls(**known(cls, {**json, **parts, "json": json}))
