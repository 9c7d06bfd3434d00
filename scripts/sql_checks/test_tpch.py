"""TPC-H, which Spark writes as partitioned Parquet and ORC tables into Hive's metastore."""

import unittest
from typing import Any

from rig import servers, tpch_data
from sql_checks import spark_lake
from sql_checks.server import query, same_digits

FORMATS = ["parquet", "orc"]
PARTITION_BY = {
    "customer": ["c_mktsegment"],
    "lineitem": ["l_shipmode", "l_linestatus"],
    "nation": ["n_regionkey"],
    "orders": ["o_orderpriority"],
    "part": ["p_mfgr"],
}


class Tpch(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.lake = spark_lake.shared()
        data = tpch_data.generate(spark_lake.tpch_scale())
        for name in FORMATS:
            cls.lake.spark.sql(f"CREATE DATABASE tpch_{name}")
            for table in tpch_data.TABLES:
                writer = cls.lake.spark.read.parquet(str(data / f"{table}.parquet")).write.format(name)
                writer.partitionBy(PARTITION_BY.get(table, [])).saveAsTable(f"tpch_{name}.{table}")
        cls.queries = tpch_data.plain_queries()
        cls.lake.spark.sql("USE tpch_parquet")
        cls.answers = {number: cls.lake.spark_rows(text) for number, text in cls.queries.items()}
        cls.origin = cls.enterClassContext(servers.DistantOrigin(cls.lake.bucket.parent))
        cls.server = cls.enterClassContext(cls.lake.server("tpch", "--origin", cls.origin.url))

    def run_queries(self, connection: Any) -> int:
        """Checks every answer, and returns the object bytes that the origin sent."""
        _, before = self.origin.traffic()
        for number, text in self.queries.items():
            ours, theirs = query(connection, text), self.answers[number]
            self.assertEqual(len(ours), len(theirs), f"query {number}")
            for row, expected in zip(ours, theirs, strict=True):
                pairs = zip(row, expected, strict=True)
                self.assertTrue(
                    all(same_digits(*pair) for pair in pairs), f"query {number}: {row} for {expected}"
                )
        servers.fetch(f"{self.server.admin_url}/api/flush", "POST")
        _, after = self.origin.traffic()
        return after - before

    def test_the_answers_are_sparks_and_a_second_run_fetches_nothing(self) -> None:
        self.assertEqual(len(self.answers), 22)
        self.assertGreaterEqual(sum(map(bool, self.answers.values())), 20)
        for name in FORMATS:
            with self.subTest(name), self.server.connect() as connection:
                query(connection, f"USE hive.tpch_{name}")
                # By the population rules, a scan of all partitions would not fill the cache.
                query(connection, "SET populate_datacache_mode = 'always'")
                self.assertGreater(self.run_queries(connection), 0)
                self.assertEqual(self.run_queries(connection), 0)
