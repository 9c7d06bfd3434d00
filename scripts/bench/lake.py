#!/usr/bin/env python3
"""Five engines on tables of many files. Each query runs in a new process, in six states:

local   on the files themselves, the faster of two runs
direct  on an origin that is 30 ms away and sends 90 MB/s on each connection
cold    through a node that has just started with an empty cache
warm    through that node again, at once
later   through that node after a pause
ttl     through that node with a TTL set, so that no version is checked
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig import lake_tables, servers, tools
from rig.lake_engines import Query

DELAY_MS = 30
MB_PER_SECOND = 90
NODE_SETTINGS = {"datacache_mem_size": "1G", "datacache_disk_size": "2G"}
STATES = ["local", "direct", "cold", "warm", "later", "ttl"]
ENGINES_OF_TABLE = {
    "monthly": ["duckdb", "polars", "pyarrow", "datafusion"],
    "small": ["duckdb", "polars", "pyarrow", "datafusion"],
    "delta": ["polars"],
    "iceberg": ["pyiceberg"],
    "orc": ["pyarrow"],
    "csv": ["duckdb"],
}
CASES = [f"{engine}/{table}" for table, engines in ENGINES_OF_TABLE.items() for engine in engines]


@dataclass(frozen=True)
class Cost:
    seconds: float
    answer: str
    requests: int
    fetched_bytes: int


def run_query(query: Query, origin: servers.DistantOrigin, node: servers.Node | None = None) -> Cost:
    requests_before, bytes_before = origin.traffic()
    printed = subprocess.check_output(
        [sys.executable, "-m", "rig.lake_engines", json.dumps(asdict(query))],
        cwd=tools.SCRIPTS,
        env=servers.environment(query.endpoint or origin.url, servers.ORIGIN_KEYS),
    )
    # Prefetches that the query did not wait for count too.
    if node:
        node.flush()
    requests, fetched_bytes = origin.traffic()
    return Cost(
        **json.loads(printed), requests=requests - requests_before, fetched_bytes=fetched_bytes - bytes_before
    )


def measure(case: str, options: argparse.Namespace) -> dict[str, Cost]:
    engine, table = case.split("/")
    root = lake_tables.generate(table, options.scale)
    for file in root.rglob("*.*"):
        file.read_bytes()  # So that the origin's disk is not what is measured.
    query = Query(engine, table, str(root), None, options.sum, options.filter)
    costs = {}
    with servers.DistantOrigin(root, DELAY_MS, MB_PER_SECOND, slow_tail=options.tail) as origin:
        costs["local"] = min((run_query(query, origin) for _ in range(2)), key=lambda cost: cost.seconds)
        costs["direct"] = run_query(replace(query, endpoint=origin.url), origin)
        with (
            tempfile.TemporaryDirectory() as cache,
            servers.Node(origin.url, Path(cache), NODE_SETTINGS) as node,
        ):
            for state in ["cold", "warm", "later", "ttl"]:
                if state == "ttl":
                    node.set("metadata_ttl_seconds", "3600")
                time.sleep(options.pause if state == "later" else 0)
                costs[state] = run_query(replace(query, endpoint=node.url), origin, node)
    answers = {state: cost.answer for state, cost in costs.items()}
    if len(set(answers.values())) > 1:
        sys.exit(f"{case} gave different answers: {answers}")
    return costs


def summarise(results: list[dict[str, Cost]]) -> None:
    def time_ratio(state: str, base: str) -> float:
        return statistics.geometric_mean(costs[state].seconds / costs[base].seconds for costs in results)

    def fetched(state: str) -> int:
        return sum(costs[state].fetched_bytes for costs in results)

    print("\n| Geometric mean | " + " | ".join(STATES) + " |\n|---" + "|---" * len(STATES) + "|")
    print(
        "| Times faster than direct | "
        + " | ".join(f"{time_ratio('direct', it):.2f}" for it in STATES)
        + " |"
    )
    print("| Times the local time | " + " | ".join(f"{time_ratio(it, 'local'):.2f}" for it in STATES) + " |")
    worst = min(costs["direct"].seconds / costs["cold"].seconds for costs in results)
    print(f"\nThe worst cold case is {worst:.2f} times as fast as direct.")
    print(
        f"The cold cases together fetch {fetched('cold') / fetched('direct'):.2f} times the bytes of direct."
    )


def main() -> None:
    tools.enter_environment("clients")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="ENGINE/TABLE", help=f"all by default: {' '.join(CASES)}")
    parser.add_argument(
        "--scale", type=float, default=1, help="the TPC-H scale factor; it changes no file count"
    )
    parser.add_argument(
        "--tail", action="store_true", help="delay 1 request in 50 by 0.3 s, and 1 in 500 by 2 s"
    )
    parser.add_argument("--pause", type=float, default=12, help="the seconds before the later query")
    parser.add_argument("--sum", default="l_partkey", metavar="COLUMN", help="the integer column to sum")
    parser.add_argument("--filter", default="l_linenumber", metavar="COLUMN", help="the column to filter on")
    options = parser.parse_args()
    if unknown := [case for case in options.cases if case not in CASES]:
        parser.error(f"there is no case {unknown[0]}; the cases are {' '.join(CASES)}")

    print("| Seconds (origin requests, MB) | " + " | ".join(STATES) + " |\n|---" + "|---" * len(STATES) + "|")
    results = []
    for case in options.cases or CASES:
        costs = measure(case, options)
        cells = [f"{it.seconds:.2f} ({it.requests}, {it.fetched_bytes / 1e6:.0f})" for it in costs.values()]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)
        results.append(costs)
    summarise(results)


if __name__ == "__main__":
    main()
