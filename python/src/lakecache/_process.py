"""Runs `lakecache serve` as a child of this process, and passes its log on to the `lakecache` logger."""

import atexit
import importlib.metadata
import json
import logging
import os
import subprocess
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lakecache._errors import Error

STOP_TIMEOUT_SECONDS = 30
MAX_KEPT_LINES = 20
LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING, "INFO": logging.INFO}

logger = logging.getLogger("lakecache")


def find_program() -> Path:
    """The program of this very wheel. PATH may lack it, or have another version."""
    package = importlib.metadata.distribution("lakecache")
    recorded = [str(file) for file in package.files or [] if file.name == "lakecache"]
    # `pip install --target` moves the program to bin/ without correcting its record.
    for file in ["bin/lakecache", *recorded]:
        path = Path(str(package.locate_file(file)))
        if path.is_file():
            return path
    raise Error("the lakecache program is missing: install the lakecache package again")


class Process:
    """A node's process. The constructor returns once it listens."""

    def __init__(self, flags: Sequence[str], variables: Mapping[str, str]) -> None:
        self._parent = os.getpid()
        self._addresses: dict[str, str] = {}
        self._started_or_ended = threading.Event()
        self._last_errors: deque[str] = deque(maxlen=MAX_KEPT_LINES)
        # The addresses come from a line of the log, so the level is at least info.
        level = "debug" if logger.isEnabledFor(logging.DEBUG) else "info"
        self._child = subprocess.Popen(
            [find_program(), "serve", f"--parent={self._parent}", *flags],
            env={**variables, "LAKECACHE_LOG": level, "LAKECACHE_LOG_FORMAT": "json"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            # Ctrl-C in a shell or a notebook goes to the whole process group, and is meant for the query.
            start_new_session=True,
        )
        self._log_reader = threading.Thread(target=self._read_log, name="lakecache-log", daemon=True)
        self._log_reader.start()
        atexit.register(self.stop)
        try:
            self._started_or_ended.wait()
            if not self._addresses:
                self._child.wait()
                raise Error(f"the node did not start: {self._why_ended()}")
        except BaseException:
            self.stop()
            raise
        self.endpoint_url = self._addresses["endpoint"]
        self.admin_url = self._addresses["admin"]
        self.pid = self._child.pid

    def check_running(self) -> None:
        # A forked copy of this process cannot ask after a child that is not its own.
        if os.getpid() == self._parent and self._child.poll() is not None:
            raise Error(f"the node has stopped: {self._why_ended()}")

    def stop(self) -> None:
        """Waits for the node to write its pending fills and release its directories."""
        if os.getpid() != self._parent:
            return
        atexit.unregister(self.stop)
        self._child.terminate()
        try:
            self._child.wait(STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            logger.warning("the node did not stop in %d seconds, and is killed", STOP_TIMEOUT_SECONDS)
            self._child.kill()
            self._child.wait()

    def _why_ended(self) -> str:
        status = self._child.returncode
        if status == 0:
            return "it was closed"
        # A credential helper that the node started could hold the pipe open.
        self._log_reader.join(timeout=5)
        ending = f"it got signal {-status}" if status < 0 else f"its exit status was {status}"
        return "\n".join(self._last_errors) or ending

    def _read_log(self) -> None:
        assert self._child.stderr is not None
        try:
            with self._child.stderr as lines:
                for line in lines:
                    try:
                        self._pass_on(json.loads(line))
                    except (ValueError, TypeError, KeyError):
                        # The program's last words, such as a bad setting, are plain text.
                        self._last_errors.append(line.strip().removeprefix("error: "))
        finally:
            self._started_or_ended.set()

    def _pass_on(self, event: dict[str, Any]) -> None:
        message = event["message"]
        if message == "listening":
            self._addresses = event
            self._started_or_ended.set()
        standard = {"timestamp", "level", "message", "target"}
        fields = "".join(f" {name}={value!r}" for name, value in event.items() if name not in standard)
        logger.log(LEVELS.get(event["level"], logging.DEBUG), "%s%s", message, fields)
