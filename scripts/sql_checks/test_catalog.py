"""PyIceberg writes to SeaweedFS's REST catalog, and lakecache-sql reads from it."""

from typing import Any

import boto3
import pyarrow as pa
from botocore.config import Config
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.types import LongType

from rig import servers, stores
from rig.servers import ORIGIN_KEYS, REGION
from sql_checks.program import ProgramCheck


def rows(ids: list[int], kind: Any, **others: list[str]) -> Any:
    return pa.table({"id": pa.array(ids, kind), **others})


class Catalog(ProgramCheck):
    catalog: Any
    attach: str

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        weed = cls.enterClassContext(stores.SeaweedFs(cls.folder / "weed"))
        cls.env = servers.environment(weed.url, ORIGIN_KEYS)
        boto3.client(
            "s3tables",
            endpoint_url=weed.url,
            region_name=REGION,
            aws_access_key_id=ORIGIN_KEYS.access,
            aws_secret_access_key=ORIGIN_KEYS.secret,
            config=Config(proxies={}),
        ).create_table_bucket(name="sales")
        properties = {
            "s3.endpoint": weed.url,
            "s3.region": REGION,
            "s3.access-key-id": ORIGIN_KEYS.access,
            "s3.secret-access-key": ORIGIN_KEYS.secret,
        }
        cls.catalog = RestCatalog("ice", uri=weed.catalog_url, prefix="sales", **properties)
        cls.catalog.create_namespace("shop")
        cls.attach = f"""CREATE EXTERNAL CATALOG ice PROPERTIES ("type" = "iceberg",
            "iceberg.catalog.type" = "rest", "iceberg.catalog.uri" = "{weed.catalog_url}",
            "iceberg.catalog.prefix" = "sales");"""

    def test_tables_are_listed_and_follow_their_commits(self) -> None:
        first = rows([1, 2], pa.int32(), city=["Oslo", "Bern"])
        table = self.catalog.create_table("shop.orders", first.schema)
        self.assertEqual(self.rows(f"{self.attach} SHOW DATABASES FROM ice"), ["shop"])
        self.assertEqual(self.rows(f"{self.attach} SHOW TABLES FROM ice.shop"), ["orders"])
        self.assertIn("not found", self.attempt(f"{self.attach} SELECT * FROM ice.shop.other").stderr)
        table.append(first)
        query = f"{self.attach} SELECT * FROM ice.shop.orders WHERE id > 1 ORDER BY id"
        self.assert_cached(query, ["2,Bern"])

        # The first file's bounds stay 32 bits wide.
        with table.update_schema() as update:
            update.update_column("id", LongType())
            update.rename_column("city", "town")
        table.append(rows([3, 4], pa.int64(), town=["Lima", "Rome"]))
        self.assert_cached(query, ["2,Bern", "3,Lima", "4,Rome"])
        table.delete("town = 'Lima'")
        self.assert_cached(query, ["2,Bern", "4,Rome"])
