"""Spark writes tables into Hive's metastore, and lakecache-sql must give Spark's rows."""

import unittest
from typing import Any
from unittest import mock

import deltalake
import pyarrow as pa
import pymysql
from hive_metastore import ttypes
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem
from pyiceberg.catalog.hive import HiveCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import PyArrowFileIO

from sql_checks import spark_lake
from sql_checks.server import query, same_rows

SCALARS = """id INT, tiny TINYINT, big BIGINT, flag BOOLEAN, ratio DOUBLE, price DECIMAL(12,2), note STRING,
    code CHAR(4), label VARCHAR(9), day DATE, moment TIMESTAMP"""
SCALAR_ROWS = r"""(1, -128, 9007199254740993, true, 0.5, 12.34, 'a,b "süd" \\', 'ab', 'x ', DATE '2024-02-29',
        TIMESTAMP '2024-02-29 23:59:59.123456'),
    (2, 0, -1, false, -1e300, -0.01, '', 'abcd', '', DATE '1900-01-01', TIMESTAMP '1969-12-31 23:59:58'),
    (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"""


class Metastore(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.lake = spark_lake.shared()
        cls.write("CREATE DATABASE shop")
        server = cls.enterClassContext(cls.lake.server("metastore", "--mount", f"lake={cls.lake.bucket}"))
        cls.connection = cls.enterClassContext(server.connect())
        query(cls.connection, "USE hive.shop")

    @classmethod
    def write(cls, *statements: str) -> None:
        for statement in statements:
            cls.lake.spark.sql(statement)

    def setUp(self) -> None:
        self.write("USE shop")

    def assert_same(self, sql: str, in_spark: str | None = None) -> None:
        ours, theirs = query(self.connection, sql), self.lake.spark_rows(in_spark or sql)
        self.assertTrue(theirs, sql)
        self.assertTrue(same_rows(ours, theirs, in_order=False), f"{sql}\n{ours}\n{theirs}")

    def assert_refused(self, sql: str, cause: str) -> None:
        with self.assertRaisesRegex(pymysql.MySQLError, cause):
            query(self.connection, sql)

    def register(self, name: str, properties: dict[str, str], serde_properties: dict[str, str]) -> None:
        """Adds a record such as other engines make, which Spark alone cannot."""
        storage = ttypes.StorageDescriptor(
            cols=[ttypes.FieldSchema("col", "array<string>")],
            location=f"s3a://lake/{name}-__PLACEHOLDER__",
            serdeInfo=ttypes.SerDeInfo(parameters=serde_properties),
        )
        parameters = {"EXTERNAL": "TRUE", **properties}
        table = ttypes.Table(name, "shop", sd=storage, parameters=parameters, tableType="EXTERNAL_TABLE")
        with HiveCatalog("hive", uri=self.lake.metastore.uri)._client as client:
            client.create_table(table)

    def set_file_format(self, name: str, file_format: str) -> None:
        """Does what Hive's `ALTER TABLE ... SET FILEFORMAT` does, which Spark lacks."""
        self.write(f"CREATE TABLE model (id INT) STORED AS {file_format}")
        with HiveCatalog("hive", uri=self.lake.metastore.uri)._client as client:
            table = client.get_table_req(ttypes.GetTableRequest("shop", name)).table
            model = client.get_table_req(ttypes.GetTableRequest("shop", "model")).table
            for field in "serdeInfo", "inputFormat", "outputFormat":
                setattr(table.sd, field, getattr(model.sd, field))
            client.alter_table("shop", name, table)
        self.write("DROP TABLE model", f"REFRESH TABLE {name}")

    def test_every_scalar_type_in_every_format(self) -> None:
        formats = {
            "hive_parquet": "STORED AS PARQUET",
            "hive_orc": "STORED AS ORC",
            "hive_text": "STORED AS TEXTFILE",
            "escaped_text": r"""ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' ESCAPED BY '\\'
                NULL DEFINED AS 'nil'""",
            "spark_parquet": "USING parquet",
            "spark_orc": "USING orc",
            "spark_json": "USING json",
        }
        for name, clause in formats.items():
            with self.subTest(name):
                self.write(
                    f"CREATE TABLE {name} ({SCALARS}) {clause}", f"INSERT INTO {name} VALUES {SCALAR_ROWS}"
                )
                # Spark shows the padding of a CHAR, and ignores it in comparisons.
                columns = "id, tiny, big, flag, ratio, price, note, {}, label, day, moment"
                in_spark = f"SELECT {columns.format('rtrim(code)')} FROM {name}"
                self.assert_same(f"SELECT * FROM {name}", in_spark)
                self.assert_same(f"SELECT id FROM {name} WHERE code = 'ab' AND day > '2000-01-01'")
        self.assertLessEqual(set(formats), {name for (name,) in query(self.connection, "SHOW TABLES")})

    def test_nested_types_and_sparks_own_schema(self) -> None:
        columns = "Id INT, Tags ARRAY<STRING>, Place STRUCT<City: STRING, Zip: INT>, Counts MAP<STRING, INT>"
        row = "1, array('a', 'b'), named_struct('City', 'Oslo', 'Zip', 150), map('k', 7)"
        for name, clause in ("nested_parquet", "USING parquet"), ("nested_orc", "STORED AS ORC"):
            with self.subTest(name):
                self.write(f"CREATE TABLE {name} ({columns}) {clause}")
                self.write(f"INSERT INTO {name} VALUES ({row}), (2, NULL, NULL, NULL)")
                self.assert_same(
                    f"SELECT id, tags[2], place.city, place.zip, counts['k'] FROM {name}",
                    f"SELECT id, tags[1], place.city, place.zip, counts['k'] FROM {name}",
                )

    def test_partitions_with_odd_values_and_their_own_locations_and_formats(self) -> None:
        self.write(
            """CREATE TABLE events (id INT) PARTITIONED BY (city STRING, day DATE, shard INT)
                STORED AS TEXTFILE""",
            """INSERT INTO events VALUES (1, 'Oslo', DATE '2025-01-01', 1),
                (2, 'a/b=c%20 d', DATE '2025-01-02', 2),
                (3, 'süd', DATE '2025-01-02', -1), (4, "x' or '1'='1", DATE '2025-01-03', 10)""",
        )
        self.set_file_format("events", "ORC")
        self.write(
            "ALTER TABLE events ADD COLUMNS (note STRING)",
            "INSERT INTO events VALUES (5, 'orc', 'Oslo', DATE '2025-01-04', 1)",
        )
        self.set_file_format("events", "PARQUET")
        self.write(
            """ALTER TABLE events ADD PARTITION (city='Bern', day='2025-01-05', shard=3)
                LOCATION 's3a://lake/moved'""",
            "INSERT INTO events PARTITION (city='Bern', day='2025-01-05', shard=3) VALUES (6, 'parquet')",
        )
        self.assertTrue(list((self.lake.bucket / "moved").glob("part-*")))
        # Spark's own readers would take the table's format for every partition.
        self.write("SET spark.sql.hive.convertMetastoreParquet = false")
        self.addCleanup(self.write, "RESET spark.sql.hive.convertMetastoreParquet")
        filters = ["true", "city = 'Oslo'", "city = 'a/b=c%20 d'", "city = \"x' or '1'='1\"", "city = 'süd'"]
        filters += ["day >= '2025-01-03' AND shard < 10", "upper(city) = 'BERN' OR shard = 2"]
        for condition in filters:
            self.assert_same(f"SELECT * FROM events WHERE {condition}")
        plan = query(self.connection, "EXPLAIN VERBOSE SELECT id FROM events WHERE city = 'Bern'")
        self.assertIn("partitions=1/6", str(plan))

        self.write("ALTER TABLE events DROP PARTITION (city='Oslo', day='2025-01-01', shard=1)")
        self.assert_same("SELECT count(*), min(id) FROM events")

    def test_null_partitions_among_hundreds(self) -> None:
        self.write(
            "CREATE TABLE sparse (id INT, City STRING, shard INT) USING parquet PARTITIONED BY (City, shard)",
            "INSERT INTO sparse VALUES (1, NULL, 1), (2, 'Oslo', NULL), (3, 'Oslo', 1000)",
            "ALTER TABLE sparse ADD " + " ".join(f"PARTITION (City='Oslo', shard={n})" for n in range(300)),
        )
        for condition in "true", "city IS NULL", "city = 'Oslo'", "shard IS NULL", "shard <> 1":
            self.assert_same(f"SELECT * FROM sparse WHERE {condition}")

    def test_what_would_be_misread_is_refused(self) -> None:
        self.write(
            "CREATE VIEW a_view AS SELECT 1 AS id",
            "CREATE TABLE in_sequence (id INT) STORED AS SEQUENCEFILE",
        )
        self.assert_refused("SELECT * FROM a_view", "is a view")
        self.assert_refused("SELECT * FROM in_sequence", "SequenceFileInputFormat")
        self.assert_refused("SELECT * FROM missing", "not found")
        self.assert_refused("USE hive.missing", "not found")

    def test_only_early_dates_of_the_hybrid_calendar_are_refused(self) -> None:
        for kind in "datetime", "int96":
            self.write(f"SET spark.sql.parquet.{kind}RebaseModeInWrite = LEGACY")
            self.addCleanup(self.write, f"RESET spark.sql.parquet.{kind}RebaseModeInWrite")
        self.write("CREATE TABLE hybrid (day DATE, moment TIMESTAMP, moments ARRAY<TIMESTAMP>) USING parquet")
        insert = """INSERT INTO hybrid SELECT /*+ COALESCE(1) */ date(moment), moment, array(moment)
            FROM VALUES (TIMESTAMP '{}'), (TIMESTAMP '2025-01-01 10:00:00'), (NULL) AS given (moment)"""
        self.write(insert.format("1582-10-15"))
        self.assert_same("SELECT day, moment FROM hybrid WHERE moment < '2000-01-01' OR day IS NULL")
        self.assert_same("SELECT moments[1] FROM hybrid", "SELECT moments[0] FROM hybrid")
        self.write(insert.format("0001-01-01"))
        for columns in "day", "moment", "moments", "min(moment)":
            self.assert_refused(f"SELECT {columns} FROM hybrid", "hybrid Julian calendar")
        self.assert_refused(
            "SELECT count(*) FROM hybrid WHERE moment = '0001-01-01'", "hybrid Julian calendar"
        )

    def test_a_delta_table_is_read_by_its_log(self) -> None:
        folder = self.lake.bucket / "delta"
        deltalake.write_deltalake(folder, pa.table({"id": [1, 2]}))
        deltalake.write_deltalake(folder, pa.table({"id": [3]}), mode="overwrite")
        self.register("in_delta", {"spark.sql.sources.provider": "delta"}, {"path": "s3a://lake/delta"})
        self.assertEqual(query(self.connection, "SELECT id FROM in_delta"), [(3,)])
        self.assertEqual(query(self.connection, "SELECT max(id) FROM in_delta FOR VERSION AS OF 0"), [(2,)])

    def test_an_iceberg_table_is_read_at_the_commit_that_the_metastore_names(self) -> None:
        buckets = SubTreeFileSystem(str(self.lake.bucket.parent), LocalFileSystem())

        def local_buckets(*_: Any) -> Any:
            return buckets

        (self.lake.bucket / "ice" / "metadata").mkdir(parents=True)
        (self.lake.bucket / "ice" / "data").mkdir()
        with mock.patch.object(PyArrowFileIO, "_initialize_fs", local_buckets):
            writer = SqlCatalog("writer", uri=f"sqlite:///{self.lake.folder}/iceberg.db")
            writer.create_namespace("shop")
            table = writer.create_table("shop.t", pa.schema({"id": pa.int64()}), location="s3://lake/ice")
            table.append(pa.table({"id": [1, 2]}))
            committed = table.metadata_location
            table.append(pa.table({"id": [3]}))
            HiveCatalog("hive", uri=self.lake.metastore.uri).register_table("shop.in_iceberg", committed)
        self.assertEqual(query(self.connection, "SELECT id FROM in_iceberg ORDER BY id"), [(1,), (2,)])
