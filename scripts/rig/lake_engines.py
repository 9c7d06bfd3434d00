"""The lake benchmark's query in each engine, with the engine's default settings.

`python -m rig.lake_engines QUERY` runs one, given as JSON, and prints its seconds and its answer.
Each function prepares its engine and returns the part that is timed.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig import duck
from rig.lake_tables import BUCKET
from rig.servers import REGION

Timed = Callable[[], Any]


@dataclass(frozen=True)
class Query:
    """The sum of one column, over the rows in which another is more than 2."""

    engine: str
    table: str
    root: str
    # None reads the files under `root`.
    endpoint: str | None
    summed: str
    filtered: str

    @property
    def location(self) -> str:
        return f"{'s3:/' if self.endpoint else self.root}/{BUCKET}/{self.table}/"

    def sql(self, source: str) -> str:
        return f"SELECT sum({self.summed}) FROM {source} WHERE {self.filtered} > 2"


def in_duckdb(query: Query) -> Timed:
    database = duck.connect_to(query.endpoint) if query.endpoint else duck.connect()
    pattern = query.location + ("**/*.csv" if query.table == "csv" else "**/*.parquet")
    return lambda: database.execute(query.sql(duck.quoted(pattern))).fetchone()[0]


def in_polars(query: Query) -> Timed:
    import deltalake  # noqa: F401
    import polars as pl

    scan = pl.scan_delta if query.table == "delta" else pl.scan_parquet

    def run() -> Any:
        # The keys are in the environment. Polars would otherwise load boto3 to find them.
        frame = scan(query.location, credential_provider=None)
        return frame.filter(pl.col(query.filtered) > 2).select(pl.sum(query.summed)).collect().item()

    return run


def in_pyarrow(query: Query) -> Timed:
    from pyarrow import compute, dataset, fs

    filesystem = fs.S3FileSystem(endpoint_override=query.endpoint, region=REGION) if query.endpoint else None
    path = query.location.removeprefix("s3://")

    def run() -> Any:
        files = dataset.dataset(
            path, format="orc" if query.table == "orc" else "parquet", filesystem=filesystem
        )
        rows = files.to_table([query.summed], filter=compute.field(query.filtered) > 2)
        return compute.sum(rows.column(0)).as_py()

    return run


def in_datafusion(query: Query) -> Timed:
    import datafusion
    import pyarrow  # noqa: F401

    session = datafusion.SessionContext()
    if query.endpoint:
        store = datafusion.object_store.AmazonS3(BUCKET, endpoint=query.endpoint, allow_http=True)
        session.register_object_store("s3://", store, BUCKET)

    def run() -> Any:
        session.register_parquet("lineitem", query.location)
        return session.sql(query.sql("lineitem")).to_arrow_table().column(0)[0].as_py()

    return run


def in_pyiceberg(query: Query) -> Timed:
    from pyarrow import compute
    from pyiceberg.table import StaticTable

    from rig.iceberg_io import local_properties

    root = Path(query.root)
    # A catalog would name the newest metadata file.
    newest = max((root / BUCKET / query.table / "metadata").glob("*.metadata.json")).relative_to(root)
    remote = {
        "py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO",
        "s3.endpoint": query.endpoint,
        "s3.region": REGION,
    }
    properties = remote if query.endpoint else local_properties(root)

    def run() -> Any:
        table = StaticTable.from_metadata(f"s3://{newest}", properties)
        rows = table.scan(row_filter=f"{query.filtered} > 2", selected_fields=(query.summed,)).to_arrow()
        return compute.sum(rows.column(0)).as_py()

    return run


ENGINES = {
    "duckdb": in_duckdb,
    "polars": in_polars,
    "pyarrow": in_pyarrow,
    "datafusion": in_datafusion,
    "pyiceberg": in_pyiceberg,
}


def main() -> None:
    query = Query(**json.loads(sys.argv[1]))
    run = ENGINES[query.engine](query)
    start = time.perf_counter()
    answer = run()
    print(json.dumps({"seconds": time.perf_counter() - start, "answer": str(answer)}), flush=True)
    # An engine's threads can hold up, or crash, an orderly exit.
    os._exit(0)


if __name__ == "__main__":
    main()
