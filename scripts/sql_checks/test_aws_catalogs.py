"""Glue in moto, and a REST catalog that wants SigV4 and vends credentials. The files are in MinIO."""

import io
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from pyiceberg.catalog.glue import GlueCatalog

from rig import servers
from rig.servers import CLIENT_KEYS, ORIGIN_KEYS, REGION, Keys
from sql_checks.program import ProgramCheck

CATALOG_KEYS = Keys("catalog-key", "catalog-secret")
PARQUET = "org.apache.hadoop.hive.ql.io.parquet"
# An ARN, as S3 Tables has it. Its escapes are signed in another way than S3's.
PREFIX = "arn%3Aaws%3As3tables%3Abucket%2Flake"


def client(service: str, url: str, keys: Keys) -> Any:
    return boto3.client(
        service,
        endpoint_url=url,
        region_name=REGION,
        aws_access_key_id=keys.access,
        aws_secret_access_key=keys.secret,
        config=Config(proxies={}),
    )


def parquet_at(key: str) -> dict[str, Any]:
    return {
        "Location": f"s3://lake/{key}",
        "Columns": [{"Name": "id", "Type": "bigint"}],
        "InputFormat": f"{PARQUET}.MapredParquetInputFormat",
        "SerdeInfo": {"SerializationLibrary": f"{PARQUET}.serde.ParquetHiveSerDe"},
    }


class SignedCatalog(BaseHTTPRequestHandler):
    """Serves the table `shop.orders` to requests whose signature botocore also computes."""

    table: dict[str, Any]
    vended: dict[str, str]

    def is_signed(self) -> bool:
        authorization = self.headers.get("Authorization", "")
        names = authorization.partition("SignedHeaders=")[2].partition(",")[0].split(";")
        url = f"http://{self.headers['Host']}{self.path}"
        request = AWSRequest("GET", url, headers={name: self.headers[name] for name in names if name})
        request.context["timestamp"] = self.headers.get("X-Amz-Date", "")
        signer = SigV4Auth(Credentials(CATALOG_KEYS.access, CATALOG_KEYS.secret), "s3tables", REGION)
        signature = signer.signature(
            signer.string_to_sign(request, signer.canonical_request(request)), request
        )
        return authorization.endswith(f"Signature={signature}")

    def do_GET(self) -> None:
        wants_keys = self.headers.get("X-Iceberg-Access-Delegation") == "vended-credentials"
        config = self.vended if wants_keys else {}
        replies = {
            "/v1/config": {"defaults": {}, "overrides": {"prefix": PREFIX}},
            f"/v1/{PREFIX}/namespaces": {"namespaces": [["shop"]]},
            f"/v1/{PREFIX}/namespaces/shop/tables/orders": {**self.table, "config": config},
            f"/v1/{PREFIX}/namespaces/shop/tables/damaged": {"metadata": {}, "config": config},
        }
        status, reply = 200, replies[self.path.partition("?")[0]]
        if not self.is_signed():
            status, reply = 403, {"error": {"message": "bad signature", "type": "Forbidden", "code": 403}}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_: Any) -> None:
        pass


class AwsCatalogs(ProgramCheck):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.minio = cls.enterClassContext(servers.Minio(cls.folder / "minio"))
        port = servers.free_port()
        cls.moto_url = f"http://127.0.0.1:{port}"
        cls.env = servers.environment(cls.minio.url, ORIGIN_KEYS) | {"AWS_ENDPOINT_URL_STS": cls.moto_url}
        moto = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
        cls.enterClassContext(servers.Server(moto, cls.env, f"{cls.moto_url}/moto-api/"))
        cls.s3 = servers.s3_client(cls.minio.url, ORIGIN_KEYS)
        cls.s3.create_bucket(Bucket="lake")
        cls.glue = client("glue", cls.moto_url, CATALOG_KEYS)
        cls.glue.create_database(DatabaseInput={"Name": "shop"})
        store = {
            "s3.endpoint": cls.minio.url,
            "s3.region": REGION,
            "s3.access-key-id": ORIGIN_KEYS.access,
            "s3.secret-access-key": ORIGIN_KEYS.secret,
        }
        iceberg = GlueCatalog("glue", client=cls.glue, **store)
        cls.orders = iceberg.create_table("shop.orders", pa.schema({"id": pa.int64()}), "s3://lake/orders")
        cls.orders.append(pa.table({"id": [1, 2, 3]}))
        cls.orders.delete("id = 2")

    def attach_glue(self, more: str = "") -> str:
        return f"""CREATE EXTERNAL CATALOG glue PROPERTIES ("type" = "unified",
            "unified.metastore.type" = "glue",
            "aws.glue.endpoint" = "{self.moto_url}", "aws.glue.region" = "{REGION}" {more});"""

    def test_glue_prunes_partitions(self) -> None:
        keys = [
            {"Name": "day", "Type": "date"},
            {"Name": "city", "Type": "string"},
            {"Name": "n", "Type": "int"},
        ]
        table = {"Name": "events", "StorageDescriptor": parquet_at("events"), "PartitionKeys": keys}
        self.glue.create_table(DatabaseName="shop", TableInput=table)
        partitions = [["2025-01-01", "Oslo", "9"], ["2025-01-02", "it's", "10"], ["2025-01-03", "Bern", "11"]]
        for number, values in enumerate(partitions):
            file = io.BytesIO()
            pq.write_table(pa.table({"id": [number]}), file)
            self.s3.put_object(Bucket="lake", Key=f"moved/{number}/data", Body=file.getvalue())
            partition = {"Values": values, "StorageDescriptor": parquet_at(f"moved/{number}")}
            self.glue.create_partition(DatabaseName="shop", TableName="events", PartitionInput=partition)
        select = f"{self.attach_glue()} SELECT id FROM glue.shop.events WHERE"
        self.assert_cached(f"{select} day >= '2025-01-02' AND n < 11", ["1"])
        self.assertEqual(self.rows(f"{select} city IN ('Oslo', 'Bern') AND n > 9"), ["2"])
        self.assertEqual(self.rows(f"{select} city = 'it''s'"), ["1"])
        self.assertIn(
            "partitions=1/3", "".join(self.rows(select.replace("SELECT", "EXPLAIN SELECT") + " n = 9"))
        )
        self.assertEqual(self.rows(f"{self.attach_glue()} SHOW TABLES FROM glue.shop"), ["events", "orders"])

    def test_glue_names_an_iceberg_tables_commit(self) -> None:
        self.assert_cached(f"{self.attach_glue()} SELECT id FROM glue.shop.orders ORDER BY id", ["1", "3"])

    def test_glue_is_called_as_the_given_role_and_no_secret_is_logged(self) -> None:
        # To moto, a role of another account sees that account's databases.
        more = f""", "aws.glue.iam_role_arn" = "arn:aws:iam::111111111111:role/reader",
            "aws.glue.access_key" = "{CATALOG_KEYS.access}",
            "aws.glue.secret_key" = "{CATALOG_KEYS.secret}" """
        self.assertEqual(self.rows(f"{self.attach_glue()} SHOW DATABASES FROM glue"), ["shop"])
        self.assertEqual(self.rows(f"{self.attach_glue(more)} SHOW DATABASES FROM glue"), [])
        self.env = {**self.env, "LAKECACHE_LOG": "debug"}
        done = self.attempt(f"{self.attach_glue(more)} SHOW CREATE CATALOG glue")
        self.assertIn("role/reader", done.stdout)
        self.assertNotIn(CATALOG_KEYS.secret, done.stdout + done.stderr)

    def test_a_rest_catalog_takes_signed_requests_and_vends_the_keys_to_its_files(self) -> None:
        role = {"RoleArn": "arn:aws:iam::111111111111:role/reader", "RoleSessionName": "checks"}
        keys = client("sts", self.minio.url, ORIGIN_KEYS).assume_role(**role)["Credentials"]
        SignedCatalog.vended = {
            "s3.access-key-id": keys["AccessKeyId"],
            "s3.secret-access-key": keys["SecretAccessKey"],
            "s3.session-token": keys["SessionToken"],
            "s3.endpoint": self.minio.url,
            "client.region": REGION,
        }
        metadata = json.loads(self.orders.metadata.model_dump_json())
        SignedCatalog.table = {"metadata-location": self.orders.metadata_location, "metadata": metadata}
        catalog = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), SignedCatalog))
        threading.Thread(target=catalog.serve_forever, daemon=True).start()
        self.addCleanup(catalog.shutdown)
        attach = f"""CREATE EXTERNAL CATALOG ice PROPERTIES ("type" = "iceberg",
            "iceberg.catalog.uri" = "http://127.0.0.1:{catalog.server_port}",
            "iceberg.catalog.warehouse" = "arn:aws:s3tables:bucket/lake",
            "iceberg.catalog.rest.sigv4-enabled" = "true", "iceberg.catalog.rest.signing-name" = "s3tables",
            "iceberg.catalog.rest.signing-region" = "{REGION}",
            "iceberg.catalog.rest.access-key-id" = "{CATALOG_KEYS.access}",
            "iceberg.catalog.rest.secret-access-key" = "{CATALOG_KEYS.secret}",
            "iceberg.catalog.vended-credentials-enabled" = "true");"""
        select = "SELECT id FROM ice.shop.orders ORDER BY id"

        # MinIO does not know the node's own keys.
        self.env = servers.environment(self.minio.url, CLIENT_KEYS)
        self.assert_cached(f"{attach} {select}", ["1", "3"])
        by_location = f"CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION '{self.orders.metadata_location}'"
        without_vending = attach.replace('credentials-enabled" = "true', 'credentials-enabled" = "false')
        for sql in f"{attach} {select}; {by_location}", f"{without_vending} {select}":
            self.assertIn("cannot read", self.attempt(sql, "--set=metadata_ttl_seconds=3600").stderr)
        self.assertIn("bad signature", self.attempt(attach.replace(CATALOG_KEYS.secret, "guess")).stderr)
        damaged = self.attempt(f"{attach} SELECT * FROM ice.shop.damaged").stderr
        self.assertIn("cannot parse", damaged)
        self.assertNotIn(keys["SecretAccessKey"], damaged)
