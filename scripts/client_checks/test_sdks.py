"""Clients that move objects: boto3, s3fs, the AWS CLI and object_store."""

import io
import random
import subprocess
import sys
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import s3fs
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from client_checks.stack import BUCKET, Check
from rig import servers, tools
from rig.servers import CLIENT_KEYS, Keys, fetch

PART = 5 << 20
IN_PARTS = TransferConfig(multipart_threshold=PART, multipart_chunksize=PART)
ODD = "a b+c%20é"


def three_parts(seed: int) -> bytes:
    return random.Random(seed).randbytes(2 * PART + 12345)


class Sdks(Check):
    def download(self, key: str) -> bytes:
        sink = io.BytesIO()
        self.s3.download_fileobj(BUCKET, key, sink, Config=IN_PARTS)
        return sink.getvalue()

    def assert_stored_in_parts(self, key: str, data: bytes) -> None:
        self.assertRegex(self.origin.head_object(Bucket=BUCKET, Key=key)["ETag"], r'-\d"$')
        self.assertTrue(self.at_origin(key) == data)

    def assert_refused(self, url: str) -> None:
        with self.assertRaises(urllib.error.HTTPError) as refusal:
            fetch(url)
        self.assertEqual(refusal.exception.code, 403)

    def test_a_cached_object_needs_the_client_keys(self) -> None:
        self.s3.put_object(Bucket=BUCKET, Key="private", Body=b"secret")
        self.assert_read_twice(lambda: self.download("private"), b"secret")
        self.assert_refused(f"{self.node.url}/{BUCKET}/private")
        for keys, code in [
            (Keys(CLIENT_KEYS.access, "wrong"), "SignatureDoesNotMatch"),
            (servers.ORIGIN_KEYS, "InvalidAccessKeyId"),
        ]:
            with self.assertRaisesRegex(ClientError, code):
                servers.s3_client(self.node.url, keys).get_object(Bucket=BUCKET, Key="private")

    def test_boto3_multipart_uploads_replace_what_is_cached(self) -> None:
        key = f"boto3/{ODD}"
        for data in three_parts(1), three_parts(2):
            self.s3.upload_fileobj(io.BytesIO(data), BUCKET, key, Config=IN_PARTS)
            self.assert_stored_in_parts(key, data)
            self.assert_read_twice(lambda data=data: self.download(key) == data, True)

    def test_boto3_copies_and_deletes_replace_what_is_cached(self) -> None:
        source, target = {"Bucket": BUCKET, "Key": f"boto3/from {ODD}"}, f"boto3/to {ODD}"
        self.s3.put_object(Bucket=BUCKET, Key=target, Body=b"old")
        self.assertEqual(self.download(target), b"old")
        for data in b"small", three_parts(3):
            self.s3.put_object(**source, Body=data)
            self.s3.copy(source, BUCKET, target, Config=IN_PARTS)
            self.assertTrue(self.download(target) == data)
        self.assert_stored_in_parts(target, data)
        self.s3.delete_objects(Bucket=BUCKET, Delete={"Objects": [{"Key": target}]})
        with self.assertRaisesRegex(ClientError, "NoSuchKey"):
            self.s3.get_object(Bucket=BUCKET, Key=target)

    def test_boto3_conditional_writes(self) -> None:
        where = {"Bucket": BUCKET, "Key": "boto3/conditional"}
        first = self.s3.put_object(**where, Body=b"first", IfNoneMatch="*")["ETag"]
        self.assertEqual(self.download(where["Key"]), b"first")
        self.s3.put_object(**where, Body=b"second", IfMatch=first)
        for condition in {"IfMatch": first}, {"IfNoneMatch": "*"}:
            with self.assertRaisesRegex(ClientError, "PreconditionFailed"):
                self.s3.put_object(**where, Body=b"lost", **condition)
        self.assertEqual(self.download(where["Key"]), b"second")

    def test_boto3_presigned_urls(self) -> None:
        for version in "s3", "s3v4":
            with self.subTest(version):
                presign = servers.s3_client(
                    self.node.url, CLIENT_KEYS, signature_version=version
                ).generate_presigned_url
                where = {"Bucket": BUCKET, "Key": f"presigned/{version} {ODD}"}
                fetch(
                    presign("put_object", where | {"ContentType": "application/x-www-form-urlencoded"}),
                    "PUT",
                    b"data",
                )
                self.assertEqual(self.at_origin(where["Key"]), b"data")
                url = presign("get_object", where)
                self.assert_read_twice(lambda url=url: fetch(url), b"data")
                self.assert_refused(url.replace("/presigned/", "/other/"))
                self.assert_refused(
                    presign("get_object", where, ExpiresIn=60).replace("Expires=", "Expires=1")
                )

    def test_boto3_and_s3fs_list_more_than_1000_keys(self) -> None:
        keys = [f"many/{ODD} {number:04}" for number in range(1050)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: self.s3.put_object(Bucket=BUCKET, Key=key, Body=b"x"), keys))
        for call in "list_objects", "list_objects_v2":
            pages = list(self.s3.get_paginator(call).paginate(Bucket=BUCKET, Prefix="many/"))
            self.assertEqual(
                (len(pages), [item["Key"] for page in pages for item in page["Contents"]]), (2, keys)
            )
        files = s3fs.S3FileSystem(endpoint_url=self.node.url, use_listings_cache=False)
        self.assertEqual(files.ls(f"{BUCKET}/many"), [f"{BUCKET}/{key}" for key in keys])
        files.rm(f"{BUCKET}/many", recursive=True)
        self.assertEqual(self.origin.list_objects_v2(Bucket=BUCKET, Prefix="many/")["KeyCount"], 0)

    def test_s3fs_multipart_copies_and_presigned_urls(self) -> None:
        files, data = s3fs.S3FileSystem(endpoint_url=self.node.url), three_parts(4)
        path, copy = f"{BUCKET}/s3fs/{ODD}", f"{BUCKET}/s3fs/copy {ODD}"
        with files.open(path, "wb", block_size=PART) as file:
            for start in range(0, len(data), PART):
                file.write(data[start : start + PART])
        self.assert_stored_in_parts(f"s3fs/{ODD}", data)

        def tail() -> bytes:
            with files.open(path) as file:
                file.seek(-100, io.SEEK_END)
                return file.read()

        self.assert_read_twice(tail, data[-100:])
        files.pipe(copy, b"old")
        self.assertEqual(files.cat(copy), b"old")
        files.copy(path, copy)
        self.assert_read_twice(lambda: fetch(files.url(copy)) == data, True)

    def test_the_aws_cli_syncs_both_ways(self) -> None:
        here, there, url = self.folder / "here", self.folder / "there", f"s3://{BUCKET}/sync"

        def contents(folder: Path) -> dict[Path, bytes]:
            return {
                path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
            }

        def sync() -> None:
            for ends in (here, url), (url, there):
                command = [
                    sys.executable,
                    "-m",
                    "awscli",
                    "s3",
                    "sync",
                    "--delete",
                    "--only-show-errors",
                    *ends,
                ]
                subprocess.run(command, check=True)
            self.assertTrue(contents(here) == contents(there))

        (here / ODD).mkdir(parents=True)
        for name, data in {
            f"{ODD}/large": three_parts(5),
            "empty": b"",
            "changed": b"old",
            "gone": b"x",
        }.items():
            (here / name).write_bytes(data)
        sync()
        (here / "changed").write_bytes(b"newer")
        (here / "gone").unlink()
        sync()

    def test_object_store_passes_its_integration_suite(self) -> None:
        self.s3.create_bucket(Bucket="suite")
        command = [tools.example("lakecache-server", "s3_suite"), self.node.url, "suite"]
        suite = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(suite.returncode, 0, suite.stdout + suite.stderr)
