"""ORC files that pyarrow wrote must give the rows that it was given, in every codec and both encodings."""

import random
import tempfile
import unittest
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import orc

from sql_checks.server import SqlServer, query

ROWS = 5000
CODECS = ["uncompressed", "zlib", "snappy", "lz4", "zstd"]


def skewed(rng: random.Random, count: int, limit: int) -> list[int]:
    """Runs that repeat, rise, fall, scatter or have outliers, so that a writer uses each integer encoding."""
    values: list[int] = []
    while len(values) < count:
        length = rng.choice([4, 30, 600])
        scattered = [rng.randrange(limit) for _ in range(length)]
        values += rng.choice(
            [
                [scattered[0]] * length,
                [(scattered[0] + step) % limit for step in range(length)],
                sorted(scattered),
                sorted(scattered, reverse=True),
                scattered,
                [value if rng.random() < 0.02 else value % 7 + 1 for value in scattered],
            ]
        )
    return values[:count]


def table(rng: random.Random) -> Any:
    def column(kind: Any, make: Any, limit: int) -> Any:
        values = [None if rng.random() < 0.05 else make(number) for number in skewed(rng, ROWS, limit)]
        return pa.array(values, kind)

    def moment(micros: int) -> datetime:
        return datetime(rng.choice([1, 1969, 2025, 9999]), 6, 1) + timedelta(microseconds=micros)

    point = pa.struct([("at", pa.timestamp("us")), ("tags", pa.list_(pa.string()))])
    columns = {
        "id": pa.array(range(ROWS)),
        "flag": column(pa.bool_(), bool, 2),
        "tiny": column(pa.int8(), lambda number: number - 2**7, 2**8),
        "small": column(pa.int16(), lambda number: number - 2**15, 2**16),
        "medium": column(pa.int32(), lambda number: number - 2**31, 2**32),
        "big": column(pa.int64(), lambda number: number - 2**63, 2**64),
        "single": column(pa.float32(), lambda number: number / 4, 1000),
        "twice": column(pa.float64(), lambda number: number / 7, 1000),
        "price": column(pa.decimal128(9, 2), lambda number: Decimal(f"{number - 500}e-2"), 10**8),
        "huge": column(pa.decimal128(38, 10), lambda number: Decimal(f"-{number}e-10"), 10**38),
        "word": column(pa.string(), lambda number: "Zoë" * number, 9),
        "raw": column(pa.binary(), lambda number: number.to_bytes(2), 2**16),
        "day": column(pa.date32(), lambda number: date.min + timedelta(number), 3_000_000),
        "clock": column(pa.timestamp("us"), moment, 10**6),
        "instant": column(
            pa.timestamp("us", "UTC"), lambda number: moment(number).replace(tzinfo=UTC), 10**6
        ),
        "numbers": column(pa.list_(pa.int32()), lambda number: [None, *range(number)][: number % 40], 200),
        "points": column(pa.list_(point), lambda number: [None, (moment(number), ["a"] * (number % 3))], 999),
        "prices": column(pa.map_(pa.string(), pa.int64()), lambda number: [("a", number), ("b", None)], 99),
    }
    return pa.table(columns)


class SameRowsAsWritten(unittest.TestCase):
    def setUp(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="lakecache-sql-")))
        self.lake = folder / "lake"
        self.connection = self.enterContext(self.enterContext(SqlServer(folder)).connect())

    def define(self, name: str, rows: Any, **options: Any) -> None:
        orc.write_table(rows, self.lake / f"{name}.orc", stripe_size=1, batch_size=2000, **options)
        query(self.connection, f"CREATE EXTERNAL TABLE {name} STORED AS ORC LOCATION 's3://lake/{name}.orc'")

    def test_every_type(self) -> None:
        for seed, codec in enumerate(CODECS):
            with self.subTest(codec=codec):
                rows = table(random.Random(seed))
                version = "0.11" if codec == "zlib" else "0.12"
                self.define(
                    codec,
                    rows,
                    compression=codec,
                    file_version=version,
                    dictionary_key_size_threshold=seed % 2,
                )
                query(
                    self.connection,
                    f"COPY (SELECT * FROM {codec} ORDER BY id) TO 's3://lake/{codec}.parquet'",
                )
                found = pq.read_table(self.lake / f"{codec}.parquet")
                for name in rows.column_names:
                    self.assertTrue(found[name].to_pylist() == rows[name].to_pylist(), name)

    def test_stripes_are_pruned_by_each_type(self) -> None:
        numbers = range(6000)
        start = datetime(2025, 1, 1)
        columns = {
            "i": pa.array(numbers, pa.int32()),
            "f": pa.array(numbers, pa.float64()),
            "m": pa.array(map(Decimal, numbers), pa.decimal128(9, 2)),
            "s": pa.array([f"{number:05}" for number in numbers]),
            "d": pa.array([start.date() + timedelta(number) for number in numbers]),
            "ts": pa.array([start + timedelta(number) for number in numbers]),
        }
        self.define("t", pa.table(columns))
        for condition in ["i = 9", "f = 9", "m = 9", "s = '00009'", "d = '2025-01-10'", "ts = '2025-01-10'"]:
            with self.subTest(condition):
                sql = f"SELECT i FROM t WHERE {condition}"
                self.assertEqual(query(self.connection, sql), [(9,)])
                self.assertIn("stripes_pruned=2", str(query(self.connection, f"EXPLAIN ANALYZE {sql}")))
