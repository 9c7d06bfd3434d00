"""What the node does for real clients beyond caching what they read."""

import io
import random

import pyarrow as pa
import pyarrow.orc
from boto3.s3.transfer import TransferConfig
from pyarrow.fs import S3FileSystem

from client_checks.stack import BUCKET, Check

DATA = random.Random(1).randbytes(12_000_000)


class FillOnWrite(Check):
    def assert_cached(self, key: str) -> None:
        fetched = self.origin_bytes()
        self.assertTrue(self.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() == DATA)
        self.assertEqual(self.origin_bytes() - fetched, 0)

    def test_boto3(self) -> None:
        self.s3.put_object(Bucket=BUCKET, Key="filled/put", Body=DATA)
        self.assert_cached("filled/put")
        parts = TransferConfig(multipart_threshold=1 << 20, multipart_chunksize=5_300_000)
        self.s3.upload_fileobj(io.BytesIO(DATA), BUCKET, "filled/parts", Config=parts)
        self.assert_cached("filled/parts")

    def test_pyarrow(self) -> None:
        with S3FileSystem(endpoint_override=self.node.url).open_output_stream(
            f"{BUCKET}/filled/arrow"
        ) as file:
            file.write(DATA)
        self.assert_cached("filled/arrow")


class OrcPrefetch(Check):
    def test_one_column_is_prefetched_and_the_others_are_not(self) -> None:
        noise = random.Random(2)
        rows = 2400
        table = pa.table(
            {
                name: [noise.randbytes(size) for _ in range(rows)]
                for name, size in [("read", 3000), ("other", 15000)]
            }
        )
        file = io.BytesIO()
        pyarrow.orc.write_table(table, file, compression="zstd", batch_size=100, stripe_size=1 << 20)
        self.origin.put_object(Bucket=BUCKET, Key="wide.orc", Body=file.getvalue())

        fetched, used = self.origin_bytes(), self.node.stats()["PrefetchUsedBytes"]
        with S3FileSystem(endpoint_override=self.node.url).open_input_file(f"{BUCKET}/wide.orc") as source:
            self.assertEqual(pyarrow.orc.read_table(source, columns=["read"]), table.select(["read"]))
        self.assertGreater(self.node.stats()["PrefetchUsedBytes"] - used, rows * 3000 / 4)
        self.assertLess(self.origin_bytes() - fetched, file.tell() * 0.75)
