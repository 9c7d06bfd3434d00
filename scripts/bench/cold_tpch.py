#!/usr/bin/env python3
"""First queries: DuckDB on a distant origin, directly and through a node that knows nothing yet."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig import duck, servers, tools, tpch_data

DELAY_MS, MB_PER_SECOND = 30, 90
LOOKUP_REPEATS = 5
LINEITEM = f"read_parquet('s3://{tpch_data.BUCKET}/lineitem.parquet')"
LOOKUPS = {
    "lookup, all columns": f"SELECT * FROM {LINEITEM} WHERE l_orderkey = 3000001 ORDER BY l_linenumber",
    "lookup, one column": f"SELECT sum(l_quantity) FROM {LINEITEM} WHERE l_orderkey = 3000001",
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    fetched_bytes: float


# Direct, through a node with prefetch off, and through one with it on.
Row = tuple[Cost, Cost, Cost]


def timed(
    origin: servers.DistantOrigin, url: str, query: str, settle: Callable[[], None]
) -> tuple[Cost, tpch_data.Rows]:
    with duck.connect_to(url) as database:
        before, started = origin.traffic()[1], time.perf_counter()
        rows = database.execute(query).fetchall()
        seconds = time.perf_counter() - started
    # Prefetches that the query did not wait for count too.
    settle()
    return Cost(seconds, origin.traffic()[1] - before), rows


def compare(origin: servers.DistantOrigin, query: str) -> Row:
    direct, expected = timed(origin, origin.url, query, lambda: None)

    def through_node(prefetch: str) -> Cost:
        with (
            tempfile.TemporaryDirectory() as folder,
            servers.Node(origin.url, Path(folder), {"enable_prefetch": prefetch}) as node,
        ):
            cost, rows = timed(origin, node.url, query, node.flush)
        if not rows or not tpch_data.same_rows(rows, expected):
            raise SystemExit(f"the rows through the cache are missing, or differ from the origin's: {query}")
        return cost

    return direct, through_node("false"), through_node("true")


def combine(rows: list[Row], how: Callable[[list[float]], float]) -> Row:
    def column(index: int) -> Cost:
        return Cost(
            how([row[index].seconds for row in rows]), how([row[index].fetched_bytes for row in rows])
        )

    return column(0), column(1), column(2)


def show(name: str, row: Row) -> None:
    direct, off, on = row
    times = " | ".join(f"{cost.seconds:.3f}" for cost in row)
    ratios = f"{direct.seconds / on.seconds:.2f}x | {on.fetched_bytes / off.fetched_bytes:.2f}x"
    print(f"| {name} | {times} | {on.fetched_bytes / 1e6:.1f} | {ratios} |", flush=True)


def main() -> None:
    tools.enter_environment("tpch")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", type=int, metavar="QUERY", help="1 to 22; all by default")
    numbers = parser.parse_args().queries or range(1, 23)
    if not all(1 <= number <= 22 for number in numbers):
        parser.error("TPC-H has the queries 1 to 22")
    folder, queries = tpch_data.generate(1), tpch_data.queries()
    for file in folder.iterdir():
        file.read_bytes()  # So that the origin's disk is not what is measured.

    print("| Query | Direct, s | Prefetch off, s | On, s | On, MB | Direct / on | Bytes, on / off |")
    print("|---|---|---|---|---|---|---|")
    with servers.DistantOrigin(folder.parent, DELAY_MS, MB_PER_SECOND) as origin:
        rows = []
        for number in numbers:
            rows.append(compare(origin, queries[number]))
            show(f"Q{number}", rows[-1])
        show("total", combine(rows, sum))
        for name, query in LOOKUPS.items():
            show(name, combine([compare(origin, query) for _ in range(LOOKUP_REPEATS)], statistics.median))


if __name__ == "__main__":
    main()
