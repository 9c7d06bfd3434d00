"""Each engine writes and reads a Hive-partitioned dataset whose partition values need escaping."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
from datafusion import SessionContext
from datafusion.object_store import AmazonS3
from pyarrow.fs import S3FileSystem

from client_checks.stack import BUCKET, Check
from rig import duck
from rig.servers import CLIENT_KEYS

CITIES = ["New York", "a+b", "100%", "50%25 off", "São Paulo", "Zürich + Genève 5%"]
ROWS = 240_000
# Hashed ids do not compress, so each file spans several blocks.
SALES = pa.table(
    {
        "id": [hash((row, 1)) for row in range(ROWS)],
        "city": [CITIES[row % len(CITIES)] for row in range(ROWS)],
    }
)


def in_order(table: Any) -> Any:
    return table.select(["id", "city"]).cast(SALES.schema).sort_by("id")


class Engines(Check):
    def assert_round_trip(self, name: str, read: Callable[[], Any]) -> None:
        keys = [
            item["Key"] for item in self.origin.list_objects_v2(Bucket=BUCKET, Prefix=f"{name}/")["Contents"]
        ]
        self.assertEqual(
            {unquote(key.split("/")[1]) for key in keys} - {""}, {f"city={city}" for city in CITIES}
        )
        self.assert_read_twice(lambda: in_order(read()), in_order(SALES))

    def test_duckdb(self) -> None:
        database = duck.connect_to(self.node.url, CLIENT_KEYS)
        database.register("sales", SALES)
        database.execute(f"COPY sales TO 's3://{BUCKET}/duckdb' (FORMAT parquet, PARTITION_BY city)")
        query = f"FROM read_parquet('s3://{BUCKET}/duckdb/*/*.parquet', hive_partitioning = true)"
        self.assert_round_trip(
            "duckdb", lambda: duck.connect_to(self.node.url, CLIENT_KEYS).sql(query).to_arrow_table()
        )

    def test_polars(self) -> None:
        url = f"s3://{BUCKET}/polars/"
        pl.DataFrame(SALES).write_parquet(url, partition_by="city")
        self.assert_round_trip(
            "polars", lambda: pl.scan_parquet(url, hive_partitioning=True).collect().to_arrow()
        )

    def test_pyarrow(self) -> None:
        path = f"{BUCKET}/pyarrow"
        options = {"filesystem": S3FileSystem(endpoint_override=self.node.url), "format": "parquet"}
        ds.write_dataset(SALES, path, partitioning=["city"], partitioning_flavor="hive", **options)
        self.assert_round_trip("pyarrow", lambda: ds.dataset(path, partitioning="hive", **options).to_table())

    def test_datafusion(self) -> None:
        url = f"s3://{BUCKET}/datafusion/"

        def session() -> Any:
            context = SessionContext()
            context.register_object_store(
                "s3://", AmazonS3(BUCKET, endpoint=self.node.url, allow_http=True), BUCKET
            )
            return context

        context = session()
        context.from_arrow(SALES, "sales")
        context.sql(f"COPY sales TO '{url}' STORED AS parquet PARTITIONED BY (city)").collect()
        partitions = [("city", pa.string())]
        self.assert_round_trip("datafusion", lambda: session().read_parquet(url, partitions).to_arrow_table())
