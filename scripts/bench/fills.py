#!/usr/bin/env python3
"""What filling the cache costs, and what it loses.

first-read  reads 2 GiB once through a node with 64M of memory, and again to count what was not stored
write       uploads through a node with fill on write, beside one without
"""

import argparse
import contextlib
import functools
import http.client
import os
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rig import servers, tools
from rig.figures import with_range

MIB = 1 << 20
READ_OBJECTS = 16
READ_OBJECT_BYTES = 128 * MIB
WRITTEN_BYTES = 256 * MIB


def connect(node: servers.Node) -> contextlib.closing[http.client.HTTPConnection]:
    return contextlib.closing(http.client.HTTPConnection(node.url.removeprefix("http://")))


def read_all(node: servers.Node) -> float:
    """Returns the MB a second."""
    buffer = bytearray(MIB)
    started = time.perf_counter()
    with connect(node) as connection:
        for number in range(READ_OBJECTS):
            connection.request("GET", f"/lake/{number}")
            reply = connection.getresponse()
            if sum(iter(functools.partial(reply.readinto, buffer), 0)) != READ_OBJECT_BYTES:
                sys.exit(f"a read failed with {reply.status}")
    return READ_OBJECTS * READ_OBJECT_BYTES / (time.perf_counter() - started) / 1e6


def first_read(folder: Path, rounds: int) -> None:
    bucket = folder / "origin" / "lake"
    bucket.mkdir(parents=True)
    content = random.Random(1).randbytes(READ_OBJECT_BYTES)
    for number in range(READ_OBJECTS):
        (bucket / str(number)).write_bytes(content)
    print("| Origin | First read, MB/s | Fetched again, % |\n|---|---|---|")
    for label, link in [("Unlimited", (0, 0)), ("30 ms, 90 MB/s a connection", (30, 90))]:
        rates = []
        shares = []
        with servers.DistantOrigin(bucket.parent, *link) as origin:
            for _ in range(rounds):
                os.sync()
                with (
                    tempfile.TemporaryDirectory(dir=folder) as cache,
                    servers.Node(origin.url, Path(cache), {"datacache_mem_size": "64M"}) as node,
                ):
                    rates.append(read_all(node))
                    node.flush()
                    _, before = origin.traffic()
                    read_all(node)
                    shares.append((origin.traffic()[1] - before) / (READ_OBJECTS * READ_OBJECT_BYTES) * 100)
        print(f"| {label} | {with_range(rates)} | {with_range(shares, 1)} |", flush=True)


def put_all(node: servers.Node, body: bytes) -> float:
    """Returns the seconds. The fills that are still running then are waited for, and not timed."""
    started = time.perf_counter()
    with connect(node) as connection:
        for number in range(WRITTEN_BYTES // len(body)):
            connection.request("PUT", f"/lake/{number}", body)
            reply = connection.getresponse()
            if reply.read() or reply.status != 200:
                sys.exit(f"a write failed with {reply.status}")
    seconds = time.perf_counter() - started
    node.flush()
    os.sync()
    return seconds


def write(folder: Path, rounds: int) -> None:
    def node(fills: str) -> servers.Node:
        settings = {"enable_fill_on_write": fills, "datacache_mem_size": "1G"}
        return servers.Node(minio.url, folder / fills, settings)

    with servers.Minio(folder / "minio") as minio, node("false") as plain, node("true") as filling:
        servers.s3_client(minio.url, servers.ORIGIN_KEYS).create_bucket(Bucket="lake")
        print("| Object | Without fills, MB/s | Time, with / without | Cached, % |\n|---|---|---|---|")
        for mebibytes in [1, 32]:
            before = filling.stats()["DataCacheWriteBytes"]
            rates = []
            ratios = []
            for seed in range(rounds):
                body = random.Random(seed).randbytes(mebibytes * MIB)
                # The two take turns at going first.
                seconds = {side: put_all(side, body) for side in [plain, filling][:: -1 if seed % 2 else 1]}
                rates.append(WRITTEN_BYTES / seconds[plain] / 1e6)
                ratios.append(seconds[filling] / seconds[plain])
            cached = (filling.stats()["DataCacheWriteBytes"] - before) / (rounds * WRITTEN_BYTES) * 100
            print(
                f"| {mebibytes} MiB | {with_range(rates)} | {with_range(ratios, 2)} | {cached:.0f} |",
                flush=True,
            )


def main() -> None:
    tools.enter_environment("tpch")
    benchmarks = {"first-read": first_read, "write": write}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--rounds", type=int, default=5, help="runs of each case (5)")
    arguments = parser.parse_args()
    # Not the system's temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=tools.TOOLS) as folder:
        benchmarks[arguments.benchmark](Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
