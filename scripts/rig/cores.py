"""Gives the processes of a benchmark their own cores. It needs Linux."""

import contextlib
import os
import sys
from collections.abc import Iterator

ALL = sorted(os.sched_getaffinity(0))
HALVES = ALL[: len(ALL) // 2], ALL[len(ALL) // 2 :]


@contextlib.contextmanager
def only(cores: list[int]) -> Iterator[None]:
    """A process that starts meanwhile stays on these cores."""
    if not cores:
        sys.exit("this benchmark needs two cores")
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, ALL)
