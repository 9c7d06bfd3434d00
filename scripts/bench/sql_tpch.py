#!/usr/bin/env python3
"""Warm TPC-H in `lakecache-sql`, over the MySQL protocol, with a TTL set. Every answer is compared.

duckdb   beside DuckDB, which reads the same Parquet files from a local folder
cluster  one node beside two, each on its own half of the cores
"""

import argparse
import contextlib
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from rig import cores, duck, servers, tools, tpch_data
from rig.figures import with_range
from rig.tpch_data import Rows

# The next import needs the environment's MySQL driver.
tools.enter_environment("sql")
from sql_checks.server import SqlServer, query, same_digits  # noqa: E402

Engine = Callable[[str], Rows]


def start_node(folder: Path, origin: servers.DistantOrigin, *settings: str, secret: str = "") -> SqlServer:
    folder.mkdir()
    flags = ["--origin", origin.url]
    for setting in "metadata_ttl_seconds=3600", "datacache_disk_size=4G", *settings:
        flags += ["--set", setting]
    return SqlServer(folder, flags, {"LAKECACHE_CLUSTER_SECRET": secret} if secret else None)


def connect(node: SqlServer) -> Engine:
    connection = node.connect()
    for table in tpch_data.TABLES:
        location = f"s3://{tpch_data.BUCKET}/{table}.parquet"
        query(connection, f"CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{location}'")
    query(connection, "SET populate_datacache_mode = 'always'")
    return lambda text: query(connection, text)


def local_duckdb(data: Path) -> Engine:
    """One database runs all queries, so it keeps whatever it caches."""
    database = duck.connect()
    for table in tpch_data.TABLES:
        database.execute(
            f"CREATE VIEW {table} AS FROM read_parquet({duck.quoted(data / table)} || '.parquet')"
        )
    return lambda text: database.execute(text).fetchall()


def start_cluster(folder: Path, origin: servers.DistantOrigin, stack: contextlib.ExitStack) -> Engine:
    addresses = [f"127.0.0.1:{servers.free_port()}" for _ in cores.HALVES]
    secret = secrets.token_hex(16)
    nodes = []
    for number, (address, half) in enumerate(zip(addresses, cores.HALVES, strict=True)):
        settings = [f"cluster_listen={address}", f"cluster_seeds={addresses[0]}"]
        with cores.only(half):
            node = start_node(folder / f"member-{number}", origin, *settings, secret=secret)
            nodes.append(stack.enter_context(node))
    engine = connect(nodes[0])
    for _ in range(servers.PATIENCE_SECONDS):
        plan = str(engine("EXPLAIN VERBOSE SELECT sum(l_tax) FROM lineitem"))
        if re.search(r"nodes=\[\d+, \d+\]", plan):
            return engine
        time.sleep(1)
    sys.exit(f"the nodes did not join:\n{nodes[0].said()}")


def check(answers: Sequence[Rows], number: int) -> None:
    def same_row(left: Sequence[Any], right: Sequence[Any]) -> bool:
        return len(left) == len(right) and all(map(same_digits, left, right))

    for answer in answers[1:]:
        if len(answer) != len(answers[0]) or not all(map(same_row, answer, answers[0])):
            sys.exit(f"the answers to query {number} differ")


def compare(engines: Mapping[str, Engine], rounds: int) -> None:
    """The engines take turns at each query. The ratio is the last one's time to the first one's."""
    texts = tpch_data.plain_queries()
    for _ in range(2):
        for number, text in texts.items():
            check([engine(text) for engine in engines.values()], number)

    def milliseconds(engine: Engine, text: str) -> float:
        started = time.perf_counter()
        engine(text)
        return (time.perf_counter() - started) * 1000

    def print_row(label: str, runs: list[list[float]]) -> None:
        times = [with_range(column) for column in zip(*runs, strict=True)]
        ratio = with_range([run[-1] / run[0] for run in runs], 2)
        print(f"| {label} | {' | '.join(times)} | {ratio} |", flush=True)

    print(f"| Query | {', ms | '.join(engines)}, ms | Ratio |\n|{'---|' * (len(engines) + 2)}")
    totals = [[0.0] * len(engines) for _ in range(rounds)]
    for number, text in texts.items():
        runs = [[milliseconds(engine, text) for engine in engines.values()] for _ in range(rounds)]
        print_row(f"Q{number}", runs)
        totals = [list(map(sum, zip(*pair, strict=True))) for pair in zip(totals, runs, strict=True)]
    print_row("All", totals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=["duckdb", "cluster"])
    parser.add_argument("--scale", type=float, default=1, help="the scale factor (1)")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each query (5)")
    arguments = parser.parse_args()
    if not arguments.scale > 0 or arguments.rounds < 1:
        parser.error("--scale and --rounds must be above 0")
    data = tpch_data.generate(arguments.scale)
    with tempfile.TemporaryDirectory(dir=tools.TOOLS) as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        origin = stack.enter_context(servers.DistantOrigin(data.parent))
        if arguments.benchmark == "duckdb":
            node = stack.enter_context(start_node(folder / "node", origin))
            engines = {"DuckDB": local_duckdb(data), "lakecache-sql": connect(node)}
        else:
            with cores.only(cores.HALVES[0]):
                node = stack.enter_context(start_node(folder / "node", origin))
            engines = {"One node": connect(node), "Two nodes": start_cluster(folder, origin, stack)}
        compare(engines, arguments.rounds)


if __name__ == "__main__":
    main()
