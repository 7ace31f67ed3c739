"""Finding the agent, starting it, and getting an answer from it although it may die."""

from __future__ import annotations

import http.client
import json
import os
import socket
import struct
import subprocess
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

T = TypeVar("T")

_SYSTEM_HOME = Path("/var/lib/jobcell")
_SOCKET = "agent.sock"
# Seconds that whoever started an agent by hand is given to start it again.
_GRACE = 3.0
# Seconds for which a request is repeated while the agent says that it cannot serve.
_PATIENCE = 5.0
# How often in a row the agent may die at once on getting a request.
_MOST_DEATHS = 100

LOST = (OSError, http.client.HTTPException)


class Error(Exception):
    """The base of this package's exceptions."""


class AgentError(Error):
    """The agent refused a request, or cannot be reached. `code` is the API's, such as `not_found`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def _default_home() -> Path:
    if os.geteuid() == 0 or os.access(_SYSTEM_HOME / _SOCKET, os.W_OK):
        return _SYSTEM_HOME
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else Path.home() / ".local/state") / "jobcell"


class Transport:
    """Sends each request on a connection of its own, so any thread may use it."""

    def __init__(self, home: str | os.PathLike[str] | None, program: str | os.PathLike[str]) -> None:
        self.home = Path(home or os.environ.get("JOBCELL_HOME") or _default_home()).absolute()
        self._is_default = not home
        self._program = program
        self._has_met = False

    def send(
        self,
        method: str,
        path: str,
        fields: Mapping[str, Any],
        read: Callable[[http.client.HTTPResponse], T],
        *,
        repeatable: bool = True,
    ) -> T:
        """Lets `read` have an answer that is no refusal."""
        target, body = f"/v1/{path}", None
        given = {name: value for name, value in fields.items() if value is not None}
        if method in ("GET", "DELETE"):
            target += "?" + urlencode({k: str(v).lower() if isinstance(v, bool) else v for k, v in given.items()})
        else:
            body = json.dumps(given, allow_nan=False).encode()
        deaths, refused_since = 0, None
        while True:
            connection = http.client.HTTPConnection("jobcell")
            connection.sock = self._connect()
            began = time.monotonic()
            try:
                connection.request(method, target, body, {"Content-Type": "application/json", "Connection": "close"})
                response = connection.getresponse()
                if response.status < 400:
                    return read(response)
                with response:
                    problem = json.load(response)
            except LOST as error:
                deaths = deaths + 1 if time.monotonic() - began < 0.02 else 0
                if not repeatable or deaths > _MOST_DEATHS:
                    why = f"the agent did not answer ({error}): see with `jobcell ps --all` whether it was done"
                    raise AgentError("unavailable", why) from error
                time.sleep(deaths / 1000)
                continue
            finally:
                connection.close()
            refused_since = refused_since or began
            if problem["code"] != "unavailable" or not repeatable or began - refused_since > _PATIENCE:
                raise AgentError(problem["code"], problem["message"])
            time.sleep(0.1)

    def _connect(self) -> socket.socket:
        began = time.monotonic()
        while (connection := self._try_connect()) is None:
            if time.monotonic() - began < self._grace():
                time.sleep(0.02)
            else:
                self._start()
        self._has_met = True
        return connection

    def _try_connect(self) -> socket.socket | None:
        with socket.socket(socket.AF_UNIX) as connection:
            # Whatever `socket.setdefaulttimeout` says, a request may wait for news.
            connection.settimeout(None)
            try:
                # Through a descriptor, the path fits into a socket address however long the home's is.
                directory = os.open(self.home, os.O_PATH | os.O_DIRECTORY)
                try:
                    connection.connect(f"/proc/self/fd/{directory}/{_SOCKET}")
                finally:
                    os.close(directory)
            except (FileNotFoundError, ConnectionRefusedError):
                return None
            except OSError as error:
                code = "forbidden" if isinstance(error, PermissionError) else "unavailable"
                why = f"cannot use {self.home / _SOCKET} ({error.strerror}): set JOBCELL_HOME to a directory of yours"
                raise AgentError(code, why) from error
            # A submission holds the caller's environment, which only they and root may see.
            _, peer, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if peer not in (0, os.geteuid()):
                raise AgentError("forbidden", f"{self.home} is user {peer}'s: act as them, or set JOBCELL_HOME")
            return connection.dup()

    def _grace(self) -> float:
        """How long to wait for somebody else to bring the agent back."""
        state = self.home / "state"
        try:
            if self._has_met and state.stat().st_uid != os.geteuid():
                return float("inf")
            return _GRACE if self._has_met and (state / "agent.lock").stat().st_size == 0 else 0
        except OSError:
            return 0

    def _start(self) -> None:
        """Any command starts the agent, and knows when that must not be done."""
        environment = {**os.environ, "JOBCELL_ENGINE": "local"}
        if not self._is_default or self.home != _default_home() or environment.get("JOBCELL_HOME"):
            environment["JOBCELL_HOME"] = str(self.home)
        try:
            ended = subprocess.run(
                [self._program, "status"],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            why = f"cannot run {self._program} to start the agent ({error.strerror}): install it, or give `program`"
            raise AgentError("unavailable", why) from error
        said = ended.stderr.strip().removeprefix("jobcell: ")
        if ended.returncode != 0:
            raise AgentError("unavailable", said or f"`{self._program} status` ended with {ended.returncode}")
        if said:
            warnings.warn(said, stacklevel=1)
