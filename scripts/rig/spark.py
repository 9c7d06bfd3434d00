"""Spark and Hive's metastore, from the jars of PyPI's pyspark. Needs the `sql` environment and a JDK.

To both, the bucket `s3://lake` is the directory `lake` in the given folder.
"""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyspark
from pyspark.sql import SparkSession

from rig.servers import Server, free_port

WAREHOUSE = "s3a://lake/warehouse"
# The first compiler alone starts faster.
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def bucket_settings(folder: Path) -> dict[str, str]:
    """pyspark has no S3 client, so Hadoop's mount table stands in for one."""
    mounts = "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme"
    committers = "org.apache.hadoop.mapreduce.lib.output.FileOutputCommitterFactory"
    return {
        "fs.s3.impl": mounts,
        "fs.s3a.impl": mounts,
        "mapreduce.outputcommitter.factory.scheme.s3a": committers,
        "fs.viewfs.mounttable.lake.linkFallback": (folder / "lake").as_uri(),
    }


class Metastore(Server):
    """Keeps its records in Derby, in memory."""

    def __init__(self, folder: Path) -> None:
        self._port = free_port()
        self.uri = f"thrift://127.0.0.1:{self._port}"
        settings = bucket_settings(folder) | {
            "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
            "datanucleus.schema.autoCreateAll": "true",
            "hive.metastore.schema.verification": "false",
            "hive.metastore.warehouse.dir": WAREHOUSE,
            "hive.stats.autogather": "false",
        }
        jars = Path(pyspark.__file__).parent / "jars"
        command: list[str | Path] = ["java", *QUICK_JVM, f"-Dderby.system.home={folder}", "-cp", f"{jars}/*"]
        command += [Path(__file__).with_name("Metastore.java"), str(self._port)]
        command += [f"{name}={value}" for name, value in settings.items()]
        super().__init__(command, os.environ, probe_url="")

    def _status(self) -> int | None:
        with socket.socket() as probe:
            return 200 if probe.connect_ex(("127.0.0.1", self._port)) == 0 else None


@contextmanager
def session(folder: Path, metastore: Metastore, is_long: bool) -> Iterator[Any]:
    """A local Spark on two cores. A long run gets the optimizing compiler."""
    settings = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.driver.extraJavaOptions": "" if is_long else " ".join(QUICK_JVM),
        "spark.local.dir": str(folder / "spark"),
        "spark.log.level": "OFF",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": WAREHOUSE,
        "spark.hadoop.hive.exec.dynamic.partition.mode": "nonstrict",
        "spark.hadoop.hive.exec.scratchdir": str(folder / "scratch"),
        "spark.hadoop.hive.metastore.uris": metastore.uri,
    }
    settings |= {f"spark.hadoop.{name}": value for name, value in bucket_settings(folder).items()}
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"}
    time.tzset()
    spark = SparkSession.builder.config(map=settings).enableHiveSupport().getOrCreate()
    try:
        yield spark
    finally:
        spark.stop()
