"""Sums up repeated measurements."""

import statistics
from collections.abc import Sequence


def with_range(runs: Sequence[float], decimals: int = 0) -> str:
    """The median with the range of the runs, such as `2.4 (2.2 to 2.9)`."""
    return f"{statistics.median(runs):,.{decimals}f} ({min(runs):,.{decimals}f} to {max(runs):,.{decimals}f})"
