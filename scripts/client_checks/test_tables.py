"""Table formats, whose commits rely on conditional writes and on never reading a stale pointer."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from client_checks.stack import BUCKET, Check


def rows(*ids: int) -> Any:
    return pa.table({"id": list(ids)})


def delta_ids(url: str) -> list[int]:
    return sorted(DeltaTable(url).to_pyarrow_table(engine="datafusion")["id"].to_pylist())


class Tables(Check):
    def test_delta_appends_and_overwrites(self) -> None:
        url = f"s3://{BUCKET}/delta/changes"
        write_deltalake(url, rows(1, 2))
        self.assertEqual(delta_ids(url), [1, 2])
        write_deltalake(url, rows(3), mode="append")
        DeltaTable(url).create_checkpoint()
        self.assert_read_twice(lambda: delta_ids(url), [1, 2, 3])
        write_deltalake(url, rows(4), mode="overwrite")
        DeltaTable(url).create_checkpoint()
        self.assert_read_twice(lambda: delta_ids(url), [4])

    def test_racing_delta_writers_lose_no_commit(self) -> None:
        url, rounds = f"s3://{BUCKET}/delta/race", 8
        write_deltalake(url, rows(0))
        both_loaded = threading.Barrier(2, timeout=120)

        def append(first: int) -> None:
            for value in range(first, first + rounds):
                # Both start from one version, so they do want the same next one.
                both_loaded.wait()
                table = DeltaTable(url)
                both_loaded.wait()
                retries = CommitProperties(max_commit_retries=100)
                write_deltalake(table, rows(value), mode="append", commit_properties=retries)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(append, [1, 1 + rounds]))
        self.assertEqual(delta_ids(url), list(range(2 * rounds + 1)))
        self.assertEqual(DeltaTable(url).version(), 2 * rounds)

    def test_iceberg_appends(self) -> None:
        properties = {
            "warehouse": f"s3://{BUCKET}/iceberg",
            "s3.endpoint": self.node.url,
            "s3.region": "us-east-1",
        }
        catalog = SqlCatalog("lake", uri=f"sqlite:///{self.folder}/catalog.db", **properties)
        self.addCleanup(catalog.close)
        catalog.create_namespace("appends")
        table = catalog.create_table("appends.ids", rows(0).schema)

        def ids() -> list[int]:
            return sorted(catalog.load_table("appends.ids").scan().to_arrow()["id"].to_pylist())

        table.append(rows(1, 2))
        self.assertEqual(ids(), [1, 2])
        table.append(rows(3))
        self.assert_read_twice(ids, [1, 2, 3])
