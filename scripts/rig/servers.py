"""Servers on loopback. Each is a context manager that stops the process which it started."""

import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rig import tools

REGION = "us-east-1"
PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Keys:
    access: str
    secret: str


ORIGIN_KEYS = Keys("origin-key", "origin-secret")
CLIENT_KEYS = Keys("client-key", "client-secret")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def fetch(url: str, method: str = "GET", body: bytes | None = None) -> bytes:
    """An unsigned request that goes through no proxy."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, body, method=method), timeout=PATIENCE_SECONDS) as reply:
        return reply.read()


def environment(endpoint: str, keys: Keys) -> dict[str, str]:
    """Ours, but with one endpoint and its keys alone, so that no credential chain looks beyond loopback."""
    foreign = ("AWS_", "AZURE_", "GOOGLE_", "HADOOP_", "LAKECACHE_", "MINIO_")
    return {
        **{
            name: value
            for name, value in os.environ.items()
            if not name.startswith(foreign) and not name.lower().endswith("_proxy")
        },
        "AWS_ACCESS_KEY_ID": keys.access,
        "AWS_SECRET_ACCESS_KEY": keys.secret,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Server:
    """A process that is ready once `probe_url` answers with `ready_status`."""

    def __init__(
        self, command: Sequence[str | Path], env: Mapping[str, str], probe_url: str, ready_status: int = 200
    ) -> None:
        self._command, self._env = command, env
        self._probe_url, self._ready_status = probe_url, ready_status
        self._output = tempfile.TemporaryFile()  # noqa: SIM115

    def start(self) -> None:
        self.process = subprocess.Popen(
            self._command, env=self._env, stdin=subprocess.DEVNULL, stdout=self._output, stderr=self._output
        )
        try:
            for _ in range(PATIENCE_SECONDS * 50):
                if self.process.poll() is not None:
                    break
                if self._status() == self._ready_status:
                    return
                time.sleep(0.02)
            raise RuntimeError(f"{self._command[0]} did not start:\n{self.said()}")
        except BaseException:
            self.stop()
            raise

    def _status(self) -> int | None:
        try:
            fetch(self._probe_url)
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:
            return None
        return 200

    def stop(self) -> int:
        """Stops it with SIGTERM, and gives its exit status."""
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def said(self) -> str:
        """The end of what it has written."""
        size = os.fstat(self._output.fileno()).st_size
        return os.pread(self._output.fileno(), 16384, max(0, size - 16384)).decode(errors="replace")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._output.close()


class Minio(Server):
    """A real S3 server that keeps its data in `folder` and takes ORIGIN_KEYS."""

    def __init__(self, folder: Path) -> None:
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        command: list[str | Path] = [
            tools.minio(),
            "server",
            folder / "data",
            "--quiet",
            "--address",
            address,
        ]
        env = environment(self.url, ORIGIN_KEYS) | {
            "HOME": str(folder),
            "MINIO_ROOT_USER": ORIGIN_KEYS.access,
            "MINIO_ROOT_PASSWORD": ORIGIN_KEYS.secret,
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_UPDATE": "off",
        }
        super().__init__(command, env, f"{self.url}/minio/health/cluster")


class DistantOrigin(Server):
    """The folders of `root` as buckets, behind a delay and a rate for each connection. It takes any keys."""

    def __init__(
        self, root: Path, delay_ms: int = 0, mb_per_second: int = 0, slow_tail: bool = False
    ) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        link = ["--port", str(port), "--delay-ms", str(delay_ms), "--mb-per-second", str(mb_per_second)]
        link += ["--slow-tail"] if slow_tail else []
        super().__init__([tools.program("lakecache-origin"), root, *link], os.environ, f"{self.url}/_stats")

    def traffic(self) -> tuple[int, int]:
        """The requests and the object bytes so far."""
        stats = json.loads(fetch(f"{self.url}/_stats"))
        return stats["requests"], stats["bytes"]


class Node(Server):
    """`lakecache serve` before an origin that takes ORIGIN_KEYS. With `keys`, clients must sign with them."""

    def __init__(
        self,
        origin_url: str,
        cache_dir: Path,
        settings: Mapping[str, str] | None = None,
        keys: Keys | None = None,
        flags: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        address, admin = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self.url, self.admin_url = f"http://{address}", f"http://{admin}"
        command: list[str | Path] = [tools.program("lakecache"), "serve", "--origin", origin_url, *flags]
        command += ["--listen", address, "--admin-listen", admin, "--cache-dir", cache_dir]
        defaults = {
            "datacache_disk_size": "4G",
            "enable_origin_probe": "false",
            "shutdown_delay_seconds": "0",
        }
        for name, value in {**defaults, **(settings or {})}.items():
            command += ["--set", f"{name}={value}"]
        env = environment(origin_url, ORIGIN_KEYS) | dict(variables or {})
        if keys:
            env |= {"LAKECACHE_ACCESS_KEY_ID": keys.access, "LAKECACHE_SECRET_ACCESS_KEY": keys.secret}
        super().__init__(command, env, f"{self.admin_url}/readyz")

    def stats(self) -> dict[str, int]:
        return json.loads(fetch(f"{self.admin_url}/api/stats"))

    def flush(self) -> None:
        fetch(f"{self.admin_url}/api/flush", "POST")

    def set(self, name: str, value: str) -> None:
        fetch(f"{self.admin_url}/api/config/{name}", "PUT", value.encode())

    def restart(self) -> None:
        if self.stop() != 0:
            raise RuntimeError(f"the node did not stop cleanly:\n{self.said()}")
        self.start()


def s3_client(endpoint: str, keys: Keys, **config: Any) -> Any:
    """A boto3 client. `config` goes to botocore's Config."""
    import boto3
    from botocore.config import Config

    return boto3.client(
        "s3",
        endpoint_url=endpoint,
        region_name=REGION,
        aws_access_key_id=keys.access,
        aws_secret_access_key=keys.secret,
        config=Config(proxies={}, **config),
    )
