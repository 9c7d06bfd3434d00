"""One set of objects behind each kind of mount, read and listed with boto3."""

import random
import tempfile
import unittest
from pathlib import Path

from botocore.exceptions import ClientError

from client_checks import stack
from rig import servers, stores
from rig.servers import CLIENT_KEYS, ORIGIN_KEYS, Node

LARGE = random.Random(1).randbytes(700_000)
ODD = "t/city=São Paulo+100%25/part#1.parquet"
# In S3's order, "a-b" and "a.b" come before "a/", and "a0" after it.
INSIDE = {
    "large": LARGE,
    "empty": b"",
    ODD: b"odd",
    **dict.fromkeys(["a-b", "a.b", "a/b", "a/c/d", "a0"], b"x"),
}
OBJECTS = {f"in side/{key}": data for key, data in INSIDE.items()} | {
    "secret": b"outside",
    "in side2/x": b"outside",
}
LISTABLE = ["azure", "directory", "gcs", "s3-mount", "webdav"]


class Mounts(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        files, minio = folder / "files", stack.current().minio.url
        for key, data in OBJECTS.items():
            (files / key).parent.mkdir(parents=True, exist_ok=True)
            (files / key).write_bytes(data)
        origin = servers.s3_client(minio, ORIGIN_KEYS)
        stores.create_public_bucket(origin, "mounted")
        for key, data in OBJECTS.items():
            origin.put_object(Bucket="mounted", Key=key, Body=data)
        azurite = cls.enterClassContext(stores.Azurite())
        azurite.create_container("data", OBJECTS | {"in side/a/": b"", "in side/a/c/": b""})
        locations = {
            "azure": "az://data",
            "gcs": "gs://mounted",
            "s3-mount": "s3://mounted",
            "http": cls.enterClassContext(stores.WebServer(files)).url,
            "webdav": cls.enterClassContext(stores.WebServer(files, webdav=True)).url,
        }
        flags = [f"--mount={bucket}={url}/in%20side" for bucket, url in locations.items()]
        variables = azurite.variables | stores.google_variables(minio)
        flags.append(f"--mount=directory={files}/in side")
        node = Node(
            minio, folder / "cache", {"trust_modification_time": "true"}, CLIENT_KEYS, flags, variables
        )
        cls.node = cls.enterClassContext(node)
        cls.s3 = servers.s3_client(node.url, CLIENT_KEYS, retries={"total_max_attempts": 1})

    def read(self, bucket: str, key: str, **options: str) -> bytes:
        return self.s3.get_object(Bucket=bucket, Key=key, **options)["Body"].read()

    def listed(self, bucket: str, call: str = "list_objects_v2", **options: str) -> list[str]:
        pages = self.s3.get_paginator(call).paginate(
            Bucket=bucket, PaginationConfig={"PageSize": 2}, **options
        )
        entries = [page.get("Contents", []) + page.get("CommonPrefixes", []) for page in pages]
        return [
            name for page in entries for name in sorted(entry.get("Key") or entry["Prefix"] for entry in page)
        ]

    def test_reads_are_right_and_cached(self) -> None:
        for bucket in [*LISTABLE, "http"]:
            with self.subTest(bucket):
                fetched = []
                for _ in range(2):
                    self.assertEqual(self.read(bucket, "large", Range="bytes=-8"), LARGE[-8:])
                    self.assertEqual(
                        self.read(bucket, "large", Range="bytes=300000-300009"), LARGE[300000:300010]
                    )
                    self.assertTrue({key: self.read(bucket, key) for key in INSIDE} == INSIDE)
                    self.node.flush()
                    fetched.append(self.node.stats()["OriginBytes"])
                self.assertEqual(fetched[0], fetched[1])
                with self.assertRaisesRegex(ClientError, "InvalidRange"):
                    self.read(bucket, "a0", Range="bytes=5-")

    def test_listings_page_in_order_and_agree_with_reads(self) -> None:
        for bucket in LISTABLE:
            with self.subTest(bucket):
                for call in "list_objects", "list_objects_v2":
                    self.assertEqual(self.listed(bucket, call), sorted(INSIDE))
                    self.assertEqual(
                        self.listed(bucket, call, Prefix="a", Delimiter="/"), ["a-b", "a.b", "a/", "a0"]
                    )
                self.assertEqual(self.listed(bucket, Prefix="a/", Delimiter="/"), ["a/b", "a/c/"])
                self.assertEqual(self.listed(bucket, Prefix="a", StartAfter="a/b"), ["a/c/d", "a0"])
                self.assertEqual(self.listed(bucket, Prefix="nothing/"), [])
                [entry] = self.s3.list_objects_v2(Bucket=bucket, Prefix=ODD)["Contents"]
                self.assertEqual(self.read(bucket, ODD, IfMatch=entry["ETag"]), b"odd")

    def test_no_key_reaches_outside(self) -> None:
        for bucket in [*LISTABLE, "http"]:
            for up in "../", "a/../../", "%2e%2e/", "..%2F", "..\\", "/../":
                with self.subTest(bucket, up=up):
                    with self.assertRaisesRegex(ClientError, "NoSuchKey"):
                        self.read(bucket, f"{up}secret")
                    if bucket in LISTABLE:
                        self.assertEqual(self.listed(bucket, Prefix=up), [])

    def test_what_a_mount_cannot_do_is_explained(self) -> None:
        with self.assertRaisesRegex(ClientError, "is a mount"):
            self.s3.put_object(Bucket="azure", Key="new", Body=b"x")
        with self.assertRaisesRegex(ClientError, "NotImplemented.*WebDAV"):
            self.listed("http")
