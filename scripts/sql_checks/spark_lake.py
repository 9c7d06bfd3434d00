"""One Spark and one metastore for all checks that need them, since they are slow to start."""

import atexit
import functools
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rig import spark
from sql_checks.server import SqlServer


def tpch_scale() -> float:
    return float(os.environ["LAKECACHE_TEST_TPCH_SCALE"])


class SparkLake:
    """Spark writes `s3://lake` into the directory `bucket`."""

    def __init__(self, stack: ExitStack) -> None:
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lakecache-spark-")))
        self.bucket = self.folder / "buckets" / "lake"
        self.bucket.mkdir(parents=True)
        self.metastore = stack.enter_context(spark.Metastore(self.bucket.parent))
        self.spark = stack.enter_context(
            spark.session(self.bucket.parent, self.metastore, tpch_scale() > 0.1)
        )

    def server(self, name: str, *flags: str) -> SqlServer:
        """It has the metastore as its catalog `hive`. `flags` say where `s3://lake` is."""
        (self.folder / name).mkdir()
        attach = f"""CREATE EXTERNAL CATALOG hive PROPERTIES (
            "type" = "hive", "hive.metastore.uris" = "{self.metastore.uri}",
            "hive.metastore.timeout" = "60")"""
        room = f"datacache_disk_size={int(tpch_scale()) + 1}G"
        return SqlServer(self.folder / name, [*flags, "--set", room, "-c", attach])

    def spark_rows(self, sql: str) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self.spark.sql(sql).collect()]


@functools.cache
def shared() -> SparkLake:
    stack = ExitStack()
    atexit.register(stack.close)
    return SparkLake(stack)
