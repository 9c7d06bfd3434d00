"""Clients with their own keys: none can read, list or copy what it may not, cached or not."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import urllib3
from botocore.exceptions import ClientError

from client_checks.stack import Check, current
from rig import duck, servers
from rig.servers import CLIENT_KEYS, ORIGIN_KEYS, Keys, Node

BUCKET = "rights"
ANALYST = Keys("analyst-key", "analyst-secret")
CLIENTS = f"""
[analyst]
access_key_id = {ANALYST.access}
secret_access_key = {ANALYST.secret}
read = {BUCKET}/sales/
write = {BUCKET}/scratch/
"""


class Rights(Check):
    file: Path
    shared: Node

    @classmethod
    def setUpClass(cls) -> None:
        origin = servers.s3_client(current().minio.url, ORIGIN_KEYS)
        origin.create_bucket(Bucket=BUCKET)
        for key in "sales/a.csv", "hr/cached.csv", "hr/uncached.csv":
            origin.put_object(Bucket=BUCKET, Key=key, Body=f"name\n{key}\n".encode())
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.file = folder / "clients"
        cls.file.write_text(CLIENTS)
        settings = {"clients_path": str(cls.file), "immutable_paths": f"{BUCKET}/*"}
        cls.shared = cls.enterClassContext(Node(current().meter.url, folder / "cache", settings, CLIENT_KEYS))

    def setUp(self) -> None:
        super().setUp()
        self.file.write_text(CLIENTS)
        self.analyst = servers.s3_client(self.shared.url, ANALYST)
        owner = servers.s3_client(self.shared.url, CLIENT_KEYS)
        for key in "sales/a.csv", "hr/cached.csv":
            owner.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def assert_denied(self, call: Callable[..., Any], **arguments: Any) -> None:
        with self.subTest(call=call.__name__, **arguments):
            with self.assertRaises(ClientError) as raised:
                call(Bucket=BUCKET, **arguments)
            self.assertEqual(raised.exception.response["ResponseMetadata"]["HTTPStatusCode"], 403)

    def test_boto3_can_neither_read_nor_list_nor_copy_another_prefix(self) -> None:
        s3 = self.analyst
        upload = s3.create_multipart_upload(Bucket=BUCKET, Key="scratch/parts")["UploadId"]
        for key in "hr/cached.csv", "hr/uncached.csv", "sales/../hr/cached.csv":
            source = {"Bucket": BUCKET, "Key": key}
            for call in s3.get_object, s3.head_object, s3.get_object_tagging, s3.delete_object:
                self.assert_denied(call, Key=key)
            self.assert_denied(s3.copy_object, Key="scratch/copy", CopySource=source)
            self.assert_denied(
                s3.upload_part_copy, Key="scratch/parts", UploadId=upload, PartNumber=1, CopySource=source
            )
            self.assert_denied(s3.delete_objects, Delete={"Objects": [{"Key": key}]})
        for call in s3.list_objects, s3.list_objects_v2, s3.list_object_versions, s3.list_multipart_uploads:
            for prefix in "", "hr/", "sales":
                self.assert_denied(call, Prefix=prefix)
        self.assert_denied(s3.put_object, Key="sales/a.csv", Body=b"changed")
        self.assert_denied(s3.put_bucket_policy, Policy="{}")
        self.assertEqual([bucket["Name"] for bucket in s3.list_buckets()["Buckets"]], [BUCKET])

    def test_what_a_client_may_do_works_and_shares_the_cache(self) -> None:
        s3, fetched = self.analyst, self.origin_bytes()
        self.assertEqual(s3.get_object(Bucket=BUCKET, Key="sales/a.csv")["Body"].read(), b"name\nsales/a.csv\n")
        self.assertEqual(self.origin_bytes(), fetched)
        self.assertEqual(s3.list_objects_v2(Bucket=BUCKET, Prefix="sales/")["KeyCount"], 1)
        s3.copy_object(Bucket=BUCKET, Key="scratch/a", CopySource={"Bucket": BUCKET, "Key": "sales/a.csv"})
        (self.folder / "large").write_bytes(os.urandom(9 << 20))
        s3.upload_file(str(self.folder / "large"), BUCKET, "scratch/large")
        s3.delete_objects(Bucket=BUCKET, Delete={"Objects": [{"Key": "scratch/a"}, {"Key": "scratch/large"}]})

    def test_a_presigned_url_or_form_has_its_signers_rights_until_the_key_is_removed(self) -> None:
        urls = []
        for version in "s3", "s3v4":
            s3 = servers.s3_client(self.shared.url, ANALYST, signature_version=version)
            for key, status in ("sales/a.csv", 200), ("hr/cached.csv", 403):
                urls.append(s3.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": key}))
                self.assertEqual(urllib3.request("GET", urls[-1]).status, status)
            for key, status in ("scratch/form", 204), ("hr/form", 403):
                form = s3.generate_presigned_post(BUCKET, key)
                fields = {**form["fields"], "file": ("a", b"data")}
                self.assertEqual(urllib3.request("POST", form["url"], fields=fields).status, status)
        self.file.write_text("")
        self.assertEqual({urllib3.request("GET", url).status for url in urls}, {403})

    def test_duckdb_queries_its_own_prefix_only(self) -> None:
        with duck.connect_to(self.shared.url, ANALYST) as database:
            rows = database.sql(f"FROM read_csv('s3://{BUCKET}/sales/*.csv', header = true)").fetchall()
            self.assertEqual(rows, [("sales/a.csv",)])
            for path in "hr/cached.csv", "hr/*.csv", "*/*.csv":
                with self.assertRaisesRegex(duckdb.Error, "403"):
                    database.sql(f"FROM 's3://{BUCKET}/{path}'").fetchall()
