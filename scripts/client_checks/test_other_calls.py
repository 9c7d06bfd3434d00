"""Calls that engines seldom make, whose answers only a real origin can judge."""

import random

import urllib3
from botocore.exceptions import ClientError, HTTPClientError

from client_checks.stack import BUCKET, Check
from rig import servers
from rig.servers import CLIENT_KEYS

MIB = 1 << 20


class OtherCalls(Check):
    def read(self, bucket: str = BUCKET, **where: object) -> bytes:
        return self.s3.get_object(Bucket=bucket, **where)["Body"].read()

    def test_the_origin_enforces_the_policy_of_a_presigned_form(self) -> None:
        for version in "s3", "s3v4":
            client = servers.s3_client(self.node.url, CLIENT_KEYS, signature_version=version)
            limit = ["content-length-range", 1, 2 * MIB]
            form = client.generate_presigned_post(BUCKET, "forms/${filename}", Conditions=[limit])
            for size, changes, stored in [
                (5, {}, True),
                (MIB, {}, True),
                (2 * MIB + 1, {}, False),
                (5, {"key": "elsewhere"}, False),
                (5, {"x-amz-meta-extra": "1"}, False),
            ]:
                with self.subTest(version=version, size=size, changes=changes):
                    self.s3.put_object(Bucket=BUCKET, Key="forms/a b", Body=b"old")
                    self.assertEqual(self.read(Key="forms/a b"), b"old")
                    data = random.Random(size).randbytes(size)
                    fields = form["fields"] | changes | {"file": ("a b", data)}
                    reply = urllib3.PoolManager(retries=False).request("POST", form["url"], fields=fields)
                    self.assertIn(reply.status, [204] if stored else [400, 403], reply.data)
                    self.assertTrue(self.read(Key="forms/a b") == (data if stored else b"old"))

    def test_a_checksum_in_a_trailer_is_kept_by_the_origin(self) -> None:
        def in_trailer(params: dict[str, dict[str, dict[str, dict[str, str]]]], **_: object) -> None:
            """boto3 chooses a trailer by itself only over HTTPS."""
            params["context"]["checksum"]["request_algorithm"]["in"] = "trailer"

        self.s3.meta.events.register("before-call.s3.PutObject", in_trailer)
        for algorithm in "CRC32", "SHA1", "SHA256":
            for size in 100, 2 * MIB + 1:
                where, data = {"Bucket": BUCKET, "Key": "trailer"}, random.Random(size).randbytes(size)
                put = self.s3.put_object(**where, Body=data, ChecksumAlgorithm=algorithm)
                head = self.s3.head_object(**where, ChecksumMode="ENABLED")
                self.assertEqual(head[f"Checksum{algorithm}"], put[f"Checksum{algorithm}"])
                self.assertNotIn("ContentEncoding", head)
                self.assertTrue(self.at_origin("trailer") == data)

    def test_versions_tags_and_parts(self) -> None:
        self.s3.create_bucket(Bucket="versions")
        self.s3.put_bucket_versioning(Bucket="versions", VersioningConfiguration={"Status": "Enabled"})
        where = {"Bucket": "versions", "Key": "a"}
        old, new = (self.s3.put_object(**where, Body=body)["VersionId"] for body in (b"old", b"new"))
        self.assert_read_twice(lambda: self.read("versions", Key="a", VersionId=old), b"old")
        self.assertEqual(self.read("versions", Key="a", PartNumber=1), b"new")
        self.assertEqual(self.read("versions", Key="a"), b"new")
        tags = [{"Key": "team", "Value": "sales"}]
        self.s3.put_object_tagging(**where, Tagging={"TagSet": tags})
        self.assertEqual(self.s3.get_object_tagging(**where)["TagSet"], tags)
        self.assertEqual(self.s3.get_object(**where)["TagCount"], 1)
        self.origin.delete_object(**where, VersionId=new)
        listed = self.s3.list_object_versions(Bucket="versions")["Versions"]
        self.assertEqual([version["VersionId"] for version in listed], [old])
        self.assertEqual(self.read("versions", Key="a"), b"old")

    def test_an_upload_that_the_origin_refuses_early_breaks_no_later_call(self) -> None:
        self.s3.put_object(Bucket=BUCKET, Key="contended", Body=b"first")
        once = servers.s3_client(self.node.url, CLIENT_KEYS, retries={"total_max_attempts": 1})
        for size in 1000, MIB, 4 * MIB:
            with self.assertRaises((ClientError, HTTPClientError)):
                once.put_object(Bucket=BUCKET, Key="contended", Body=bytes(size), IfMatch='"other"')
            for _ in range(3):
                self.assertEqual(once.list_objects_v2(Bucket=BUCKET, Prefix="contended")["KeyCount"], 1)
        self.assertEqual(self.read(Key="contended"), b"first")
