"""Runs the examples in docs/python.md against MinIO, in an environment that is set up for MinIO itself."""

import io
import os
import re
import tempfile
import unittest
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import duckdb
import lakecache
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake
from pyiceberg import catalog as catalogs
from pyiceberg.utils.config import Config

from rig import duck, servers, tools
from rig.meter import Meter

SALES = pa.table({"amount": [700, 31]})
TOTAL = "731"
START, *ENGINES = re.findall(r"```python\n(.*?)```", (tools.ROOT / "docs/python.md").read_text(), re.DOTALL)


def output_of(code: str, **names: object) -> str:
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    return printed.getvalue()


class Engines(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        minio = cls.enterClassContext(servers.Minio(folder / "minio"))
        cls.meter = cls.enterClassContext(Meter(minio.url))
        variables = servers.environment(cls.meter.url, servers.ORIGIN_KEYS)
        variables |= {"XDG_CACHE_HOME": str(folder / "cache"), "PYICEBERG_HOME": str(folder)}
        del variables["AWS_ALLOW_HTTP"]
        cls.enterClassContext(mock.patch.dict(os.environ, variables, clear=True))
        (folder / ".pyiceberg.yaml").write_text(
            f"catalog:\n  default:\n    uri: sqlite:///{folder}/catalog.db\n    warehouse: s3://lake/iceberg\n"
        )
        # PyIceberg reads its configuration when it is imported.
        cls.enterClassContext(mock.patch.object(catalogs, "_ENV_CONFIG", Config()))
        with lakecache.serve(datacache_enable=False) as node:
            cls.write_tables(node, servers.s3_client(minio.url, servers.ORIGIN_KEYS))

    @staticmethod
    def write_tables(node: lakecache.Node, origin: Any) -> None:
        origin.create_bucket(Bucket="lake")
        origin.put_object(Bucket="lake", Key="total.txt", Body=TOTAL)
        pq.write_table(SALES, "lake/sales/0.parquet", filesystem=pa.fs.S3FileSystem(**node.pyarrow()))
        write_deltalake("s3://lake/delta/sales", SALES, storage_options=node.deltalake())
        catalog = catalogs.load_catalog("default", **node.pyiceberg())
        catalog.create_namespace("shop")
        catalog.create_table("shop.sales", SALES.schema).append(SALES)

    def check_examples(self, node: lakecache.Node) -> None:
        self.assertEqual(len(ENGINES), 6)
        for code in ENGINES:
            with self.subTest(code.partition("\n")[0]):
                for _ in range(2):
                    duckdb.set_default_connection(duck.connect("httpfs"))
                    fetched = self.meter.traffic()[1]
                    hits = node.stats()["DataCacheReadBytes"]
                    self.assertIn(TOTAL, output_of(code, node=node))
                    servers.fetch(f"{node.admin_url}/api/flush", "POST")
                self.assertEqual(self.meter.traffic()[1], fetched, "the second read went to the origin")
                self.assertGreater(node.stats()["DataCacheReadBytes"], hits)

    def test_each_engine_reads_through_the_node(self) -> None:
        with lakecache.serve(block_cache_enable=False) as node:
            self.check_examples(node)

    def test_the_origins_own_variables_do_not_lead_an_engine_past_the_node(self) -> None:
        variables = {"AWS_ENDPOINT_URL_S3": self.meter.url, "AWS_SESSION_TOKEN": "the-origins-token"}
        with lakecache.serve(block_cache_enable=False) as node, mock.patch.dict(os.environ, variables):
            self.check_examples(node)

    def test_the_first_example_warms_once_and_the_next_node_has_the_data(self) -> None:
        for expected_to_fetch in [True, False]:
            before = self.meter.traffic()[1]
            counted = int(output_of(START).split()[0])
            self.assertEqual(counted, self.meter.traffic()[1] - before)
            self.assertEqual(counted > 0, expected_to_fetch)
