"""Clients with their own keys: none can read, list or copy what it may not, cached or not."""

import json
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import boto3
import duckdb
import urllib3
from botocore.config import Config
from botocore.exceptions import ClientError

from client_checks.stack import Check, current
from rig import duck, servers
from rig.servers import CLIENT_KEYS, ORIGIN_KEYS, Keys, Node

BUCKET = "rights"
ANALYST = Keys("analyst-key", "analyst-secret")
ROLE = "arn:aws:iam::123456789012:role/analyst"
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
        self.assertEqual(
            s3.get_object(Bucket=BUCKET, Key="sales/a.csv")["Body"].read(), b"name\nsales/a.csv\n"
        )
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


@contextmanager
def token_service(keys: dict[str, Any]) -> Iterator[str]:
    """An STS that gives these keys for ROLE. MinIO's own names no ARN, which the AWS SDK for Rust needs."""
    fields = "".join(
        f"<{name}>{keys[name]}</{name}>" for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")
    )
    document = (
        f"<AssumeRoleResponse><AssumeRoleResult><Credentials>{fields}"
        "<Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
    ).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            is_valid = (
                form["RoleArn"] == [ROLE] and f"={ORIGIN_KEYS.access}/" in self.headers["Authorization"]
            )
            self.send_response_only(200 if is_valid else 403)
            self.send_header("Content-Length", str(len(document)))
            self.end_headers()
            self.wfile.write(document)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class OwnCredentials(Check):
    """Clients to which the node gives every right, and the origin fewer."""

    def start(self, identity: str) -> Any:
        """A node that has cached both objects, and a client of it with this line in the clients file."""
        sts = boto3.client(
            "sts",
            endpoint_url=current().minio.url,
            region_name=servers.REGION,
            aws_access_key_id=ORIGIN_KEYS.access,
            aws_secret_access_key=ORIGIN_KEYS.secret,
            config=Config(proxies={}),
        )
        allowed = {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::lake/own/sales/*"}
        keys = sts.assume_role(
            RoleArn=ROLE,
            RoleSessionName="sales",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": [allowed]}),
        )["Credentials"]
        (self.folder / "credentials").write_text(
            f"[sales]\naws_access_key_id = {keys['AccessKeyId']}\n"
            f"aws_secret_access_key = {keys['SecretAccessKey']}\naws_session_token = {keys['SessionToken']}\n"
        )
        (self.folder / "clients").write_text(f"{CLIENTS}read = *\nwrite = *\n{identity}\n")
        settings = {"clients_path": str(self.folder / "clients"), "immutable_paths": "lake/*"}
        variables = {
            "AWS_SHARED_CREDENTIALS_FILE": str(self.folder / "credentials"),
            "AWS_ENDPOINT_URL_STS": self.enterContext(token_service(keys)),
        }
        node = Node(current().meter.url, self.folder / "cache", settings, CLIENT_KEYS, variables=variables)
        self.enterContext(node)
        for key in "own/sales/a", "own/hr/a":
            self.origin.put_object(Bucket="lake", Key=key, Body=key.encode())
            servers.s3_client(node.url, CLIENT_KEYS).get_object(Bucket="lake", Key=key)["Body"].read()
        return servers.s3_client(node.url, ANALYST, retries={"total_max_attempts": 1})

    def test_the_origin_decides_on_hits_listings_and_writes_by_the_clients_profile(self) -> None:
        s3, fetched = self.start("profile = sales"), self.origin_bytes()
        self.assertEqual(s3.get_object(Bucket="lake", Key="own/sales/a")["Body"].read(), b"own/sales/a")
        self.assertEqual(self.origin_bytes(), fetched, "the cached bytes are shared")
        source = {"Bucket": "lake", "Key": "own/hr/a"}
        for call, arguments in [
            (s3.get_object, source),
            (s3.head_object, source),
            (s3.get_object, {**source, "Range": "bytes=0-1", "RequestPayer": "requester"}),
            (s3.list_objects_v2, {"Bucket": "lake", "Prefix": "own/"}),
            (s3.copy_object, {"Bucket": "lake", "Key": "own/sales/b", "CopySource": source}),
            (s3.delete_object, source),
            (s3.list_buckets, {}),
        ]:
            with self.subTest(call=call.__name__), self.assertRaisesRegex(ClientError, "AccessDenied|403"):
                call(**arguments)

    def test_a_role_is_assumed_with_the_nodes_credentials(self) -> None:
        s3 = self.start(f"role_arn = {ROLE}")
        self.assertEqual(s3.get_object(Bucket="lake", Key="own/sales/a")["Body"].read(), b"own/sales/a")
        with self.assertRaisesRegex(ClientError, "AccessDenied"):
            s3.get_object(Bucket="lake", Key="own/hr/a")

    def test_a_missing_profile_never_falls_back_to_the_nodes_credentials(self) -> None:
        s3 = self.start("profile = mistyped")
        with self.assertRaisesRegex(ClientError, "cannot load credentials"):
            s3.get_object(Bucket="lake", Key="own/sales/a")
