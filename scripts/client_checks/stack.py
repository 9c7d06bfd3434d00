"""What every check runs on: clients > a node with keys > a meter > MinIO."""

import os
import tempfile
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig import servers
from rig.meter import Meter
from rig.servers import CLIENT_KEYS, ORIGIN_KEYS, Minio, Node

BUCKET = "lake"


@dataclass
class Stack:
    minio: Minio
    meter: Meter
    node: Node


_running: list[Stack] = []


def current() -> Stack:
    return _running[0]


@contextmanager
def running() -> Iterator[None]:
    """Starts the servers, and points this process's AWS variables at the node."""
    with (
        tempfile.TemporaryDirectory(prefix="lakecache-clients-") as folder,
        Minio(Path(folder, "minio")) as minio,
        Meter(minio.url) as meter,
        Node(meter.url, Path(folder, "cache"), {"datacache_mem_size": "256M"}, CLIENT_KEYS) as node,
    ):
        ours = {name: value for name, value in os.environ.items() if name.startswith("LAKECACHE_")}
        variables = servers.environment(node.url, CLIENT_KEYS) | ours
        os.environ.clear()
        os.environ.update(variables)
        servers.s3_client(node.url, CLIENT_KEYS).create_bucket(Bucket=BUCKET)
        _running.append(Stack(minio, meter, node))
        yield


class Check(unittest.TestCase):
    def setUp(self) -> None:
        self.node = current().node
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.s3 = servers.s3_client(self.node.url, CLIENT_KEYS)
        self.origin = servers.s3_client(current().minio.url, ORIGIN_KEYS)

    def at_origin(self, key: str) -> bytes:
        return self.origin.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def origin_bytes(self) -> int:
        self.node.flush()
        return current().meter.traffic()[1]

    def assert_read_twice(self, read: Callable[[], Any], expected: Any) -> None:
        """Both reads give `expected`. The second has hits, and takes no object bytes from the origin."""
        self.assertEqual(read(), expected)
        fetched, served = self.origin_bytes(), self.node.stats()["DataCacheReadBytes"]
        self.assertEqual(read(), expected)
        self.assertEqual(self.origin_bytes() - fetched, 0, "the second read took bytes from the origin")
        self.assertGreater(self.node.stats()["DataCacheReadBytes"], served, "the second read had no hits")
