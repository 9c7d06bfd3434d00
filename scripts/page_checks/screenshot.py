"""The picture in the docs: two minutes of reads from a cold start, over more data than the cache holds."""

import math
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from page_checks.visit import MIB, Visit, put, read
from rig import servers

TABLES = {"lineitem": 24, "orders": 12, "partsupp": 8, "customer": 4, "part": 3, "supplier": 1}
FILE_BYTES = 8 * MIB


def read_skewed(node: servers.Node, seconds: float) -> None:
    rng, started = random.Random(1), time.monotonic()
    while (elapsed := time.monotonic() - started) < seconds:
        table = rng.choices(list(TABLES), list(TABLES.values()))[0]
        offset = int(TABLES[table] * FILE_BYTES // MIB * rng.random() ** 5) * MIB
        read(node, f"tpch/{table}/{offset // FILE_BYTES}.parquet", offset % FILE_BYTES)
        time.sleep(0.015 * (1.5 + math.sin(elapsed / 6)))


def take(path: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="lakecache-") as temporary:
        folder = Path(temporary)
        for table, files in TABLES.items():
            for index in range(files):
                put(folder / "origin", f"tpch/{table}/{index}.parquet", FILE_BYTES)
        settings = {"datacache_mem_size": "48M", "datacache_disk_size": "80M"}
        flags = ["--cache-dir", str(folder / "disk1")]
        with (
            servers.DistantOrigin(folder / "origin") as origin,
            servers.Node(origin.url, folder / "disk2", settings, flags=flags) as node,
            ThreadPoolExecutor() as pool,
            Visit(node, scale=1.5) as visit,
        ):
            reading = pool.submit(read_skewed, node, 125)
            visit.page.wait_for_timeout(116_000)
            visit.page.screenshot(path=path, full_page=True)
            reading.result()
