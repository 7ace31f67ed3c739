"""What can be said of a job, and how it becomes JSON."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict

Text: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
Argument: TypeAlias = "Text | int | float"
Command: TypeAlias = "Text | Sequence[Argument]"
Span: TypeAlias = "str | float | timedelta"


class Options(TypedDict, total=False):
    """The options of `jobcell submit`, under the names that they have in a job file."""

    memory: str
    swap: str
    on_oom: Literal["kill", "continue"]
    cpus: float
    cpu_weight: int
    cpuset: str | int
    pids: int
    read_bps: Sequence[str]
    write_bps: Sequence[str]
    rlimit: Sequence[str]
    timeout: Span
    cpu_time: Span
    grace: Span

    user: str
    env: Mapping[str, Text]
    unset_env: Sequence[str]
    clear_env: bool
    workdir: Text
    no_namespaces: bool

    scratch: bool
    disk: str
    fetch: Sequence[Text]
    output: Sequence[Text]
    image: Text
    entrypoint: Text
    pull: Literal["missing", "always", "never"]

    sandbox: bool
    unix_sockets: bool
    rootfs: Text
    volume: Sequence[Text]
    network: str
    port: Sequence[str | int]
    device: Sequence[Text]
    gpus: int

    health: Mapping[str, Any]
    restart: str
    restart_delay: Span
    member: Sequence[Mapping[str, Any]]

    id: str
    after: Sequence[str]
    hold: bool
    priority: int
    request_cpus: float
    request_memory: str
    grow_memory: str
    log_cap: str


_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def text(value: Argument) -> str:
    """A word as the API has it, in which a byte that is not UTF-8 is NUL and two hex digits."""
    word = str(value) if isinstance(value, int | float) else os.fsencode(value).decode(errors="surrogateescape")
    if "\0" in word:
        raise ValueError(f"{word!r} holds a NUL, which no program can be given")
    return _NOT_UTF8.sub(lambda byte: f"\0{ord(byte[0]) & 0xFF:02x}", word)


def words(command: Command) -> list[str]:
    """A string is the name of a program, and is not split."""
    return [text(command)] if isinstance(command, str | bytes | os.PathLike) else [text(word) for word in command]


def encode(value: Any) -> Any:
    """Makes paths, bytes and durations fit for JSON."""
    if isinstance(value, str | bytes | os.PathLike):
        return text(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Mapping):
        return {text(name): encode(it) for name, it in value.items() if it is not None}
    return [encode(it) for it in value] if isinstance(value, Sequence) else value
