"""Random queries on Parquet, ORC, Delta and Iceberg, with all pruning on, must give DuckDB's rows.

LAKECACHE_TEST_SEEDS, such as `0..50`, chooses the seeds. Each makes its own queries in every format.
"""

import os
import random
import tempfile
import unittest
from pathlib import Path
from typing import Any

import deltalake
import duckdb
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pymysql
from pyarrow import orc
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import PyArrowFileIO

from sql_checks import random_queries
from sql_checks.server import SqlServer, query, same_rows

# Every format has one. The last three found filters that DataFusion moved wrongly.
SEEDS = [(3, "ORC"), (1, "DELTA"), (17, "ICEBERG"), (18, "PARQUET"), (27, "PARQUET")]
QUERIES_PER_SEED = 150
ROWS_PER_FILE = 24


def pieces(rows: Any) -> list[Any]:
    return [rows.slice(start, ROWS_PER_FILE) for start in range(0, len(rows), ROWS_PER_FILE)]


def write_parquet(rows: Any, folder: Path) -> str:
    for part in set(rows["part"].to_pylist()):
        (folder / f"part={part}").mkdir(parents=True)
        pq.write_table(
            rows.filter(pc.field("part") == part).drop_columns("part"),
            folder / f"part={part}" / "rows.parquet",
            row_group_size=6,
            max_rows_per_page=2,
            write_page_index=True,
            bloom_filter_options={name: {"ndv": 16} for name in ["i", "b", "f", "m", "w", "s", "d", "ts"]},
        )
    return f"s3://lake/{folder.name}/"


def write_orc(rows: Any, folder: Path) -> str:
    for part in set(rows["part"].to_pylist()):
        (folder / f"part={part}").mkdir(parents=True)
        own = rows.filter(pc.field("part") == part).drop_columns("part")
        orc.write_table(own, folder / f"part={part}" / "rows.orc", batch_size=3, stripe_size=1)
    return f"s3://lake/{folder.name}/"


def write_delta(rows: Any, folder: Path) -> str:
    for piece in pieces(rows):
        deltalake.write_deltalake(folder, piece, mode="append", partition_by=["part"])
    return f"s3://lake/{folder.name}/"


class MountedFiles(PyArrowFileIO):
    """Keeps the bucket `s3://lake` in the directory that the property `mount` names."""

    def parse_location(self, location: str, *_: object) -> tuple[str, str, str]:
        return "file", "", location.replace("s3://lake", self.properties["mount"], 1)


def write_iceberg(rows: Any, folder: Path) -> str:
    properties = {"mount": str(folder.parent), "py-io-impl": f"{__name__}.MountedFiles"}
    with SqlCatalog(
        "lake", uri="sqlite:///:memory:", warehouse=f"s3://lake/{folder.name}", **properties
    ) as catalog:
        catalog.create_namespace("lake")
        table = catalog.create_table(
            "lake.rows", rows.schema, properties={"write.parquet.row-group-limit": "6"}
        )
        with table.update_spec() as spec:
            spec.add_identity("flag")
        for piece in pieces(rows):
            table.append(piece)
        return table.metadata_location


WRITERS = {"PARQUET": write_parquet, "DELTA": write_delta, "ICEBERG": write_iceberg, "ORC": write_orc}


class SameRowsAsDuckDb(unittest.TestCase):
    def test_random_queries(self) -> None:
        chosen = os.environ.get("LAKECACHE_TEST_SEEDS")
        seeds = range(*map(int, chosen.split(".."))) if chosen else []
        for seed, kind in [(seed, kind) for seed in seeds for kind in WRITERS] or SEEDS:
            with (
                self.subTest(seed=seed, kind=kind),
                tempfile.TemporaryDirectory(prefix="lakecache-sql-") as folder,
            ):
                self.check(seed, kind, Path(folder))

    def check(self, seed: int, kind: str, folder: Path) -> None:
        rng = random.Random(seed)
        reference = self.enterContext(
            duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
        )
        reference.execute(random_queries.DUCKDB_SETUP)
        definitions = []
        for name, count in [("t", 72), ("u", 18)]:
            rows = random_queries.table(rng, count)
            reference.from_arrow(rows).create(name)
            location = WRITERS[kind](rows, folder / "lake" / name)
            definitions.append(f"CREATE EXTERNAL TABLE {name} STORED AS {kind} LOCATION '{location}'")
        with SqlServer(folder) as server, server.connect() as connection:
            for definition in definitions:
                query(connection, definition)
            generator = random_queries.Generator(seed)
            outcomes = [
                self.compare(connection, reference, generator.query()) for _ in range(QUERIES_PER_SEED)
            ]
        faults = [outcome for outcome in outcomes if outcome not in ("same", "overflow")]
        self.assertFalse(bool(faults), f"on {kind}:\n" + "\n".join(faults))
        self.assertGreater(outcomes.count("same"), 0.8 * QUERIES_PER_SEED)

    def compare(self, connection: Any, reference: Any, sql: random_queries.Query) -> str:
        """Either engine may refuse a number that is too large for it. Their limits differ."""
        try:
            expected = reference.execute(sql.duckdb).fetchall()
        except (duckdb.OutOfRangeException, duckdb.ConversionException):
            return "overflow"
        try:
            found = query(connection, sql.ours)
        except pymysql.Error as error:
            return "overflow" if "is out of range for" in str(error) else f"{sql.ours}\n  failed: {error}"
        if same_rows(found, expected, in_order=sql.is_ordered):
            return "same"
        extra = [
            row for row in found if not any(same_rows([row], [other], in_order=True) for other in expected)
        ]
        missing = [
            row for row in expected if not any(same_rows([row], [other], in_order=True) for other in found)
        ]
        return (
            f"{sql.ours}\n  {len(found)} rows for {len(expected)}, with {extra[:3]} and without {missing[:3]}"
        )
