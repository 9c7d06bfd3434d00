"""Runs the examples in docs/clients.md as they stand there, but for the node's port."""

import io
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake
from pyiceberg import catalog as catalogs
from pyiceberg.utils.config import Config

from client_checks.stack import BUCKET, Check
from rig import duck, tools

SALES = pa.table({"amount": [700, 31]})
TOTAL = "731"


def output_of(language: str, code: str) -> str:
    if language == "sql":
        return str(duck.connect("httpfs").execute(code).fetchall())
    if language == "sh":
        path = f"{sys.prefix}/bin:{os.environ['PATH']}"
        return subprocess.check_output(code, shell=True, text=True, env={**os.environ, "PATH": path})
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, {})
    return printed.getvalue()


class Docs(Check):
    def write_what_the_examples_read(self) -> None:
        file = io.BytesIO()
        pq.write_table(SALES, file)
        self.s3.put_object(Bucket=BUCKET, Key="sales/part-0.parquet", Body=file.getvalue())
        self.s3.put_object(Bucket=BUCKET, Key="total.txt", Body=TOTAL)
        write_deltalake(f"s3://{BUCKET}/delta/sales", SALES)

        uri = f"sqlite:///{self.folder}/catalog.db"
        (self.folder / ".pyiceberg.yaml").write_text(
            f"catalog:\n  default:\n    uri: {uri}\n    s3.region: us-east-1\n"
        )
        os.environ["PYICEBERG_HOME"] = str(self.folder)
        # PyIceberg reads its configuration when it is imported.
        self.enterContext(mock.patch.object(catalogs, "_ENV_CONFIG", Config()))
        catalog = catalogs.load_catalog(
            "default", **{"warehouse": f"s3://{BUCKET}/iceberg", "s3.endpoint": self.node.url}
        )
        catalog.create_namespace("shop")
        catalog.create_table("shop.sales", SALES.schema).append(SALES)

    def test_every_example_reads_through_the_node(self) -> None:
        self.enterContext(mock.patch.dict(os.environ))
        self.write_what_the_examples_read()
        # An example must name the node itself. One that does not meets a port where MinIO refuses its keys.
        os.environ["AWS_ENDPOINT_URL"] = self.origin.meta.endpoint_url
        del os.environ["AWS_ALLOW_HTTP"]
        sections = (tools.ROOT / "docs" / "clients.md").read_text().split("\n## ")[1:]
        tested = [section for section in sections if "(untested)" not in section.partition("\n")[0]]
        self.assertGreaterEqual(len(tested), 9)
        for section in tested:
            with self.subTest(section.partition("\n")[0]):
                [(language, code)] = re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL)
                served = self.node.stats()["BytesRead"]
                self.assertIn(TOTAL, output_of(language, code.replace("127.0.0.1:9400", self.node.url[7:])))
                self.assertGreater(self.node.stats()["BytesRead"], served)
