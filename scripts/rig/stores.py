"""Storage other than S3, and an Iceberg catalog, on loopback. They need the `clients` environment."""

import base64
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from azure.storage.blob import BlobServiceClient

from rig import tools
from rig.servers import ORIGIN_KEYS, Server, environment, free_port

AZURE_ACCOUNT, AZURE_KEY = "lakecache", base64.b64encode(b"a key for the emulator").decode()


class Azurite(Server):
    """Microsoft's emulator. `variables` lead `az://` to it."""

    def __init__(self) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/{AZURE_ACCOUNT}"
        self.variables = {
            "AZURE_STORAGE_ENDPOINT": self.url,
            "AZURE_STORAGE_ACCOUNT_NAME": AZURE_ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY,
            "AZURE_ALLOW_HTTP": "true",
        }
        flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
        command = [str(tools.azurite()), "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags]
        env = {**os.environ, "AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
        super().__init__(command, env, f"{self.url}?comp=list", ready_status=403)

    def create_container(self, name: str, objects: Mapping[str, bytes]) -> None:
        keys = {"account_name": AZURE_ACCOUNT, "account_key": AZURE_KEY}
        with BlobServiceClient(self.url, keys) as service:
            container = service.create_container(name)
            for key, data in objects.items():
                container.upload_blob(key, data)


class WebServer(Server):
    """A folder over plain HTTP, or over WebDAV, which also lists and writes."""

    def __init__(self, folder: Path, webdav: bool = False) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        module = ["http.server", "--bind=127.0.0.1", f"--directory={folder}", str(port)]
        if webdav:
            module = ["wsgidav.server.server_cli", "--no-config", "--auth=anonymous", "--host=127.0.0.1"]
            module += [f"--root={folder}", f"--port={port}"]
        super().__init__([sys.executable, "-m", *module], os.environ, self.url)


def create_public_bucket(s3: Any, name: str) -> None:
    """Anybody may read and list it, so it can stand in for GCS, which has the same XML API."""
    s3.create_bucket(Bucket=name)
    public = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": ["s3:GetObject", "s3:ListBucket"],
        "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"],
    }
    s3.put_bucket_policy(Bucket=name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [public]}))


def google_variables(url: str) -> dict[str, str]:
    """Lead `gs://` to the public buckets at `url`."""
    account = {"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}
    return {
        "GOOGLE_BASE_URL": url,
        "GOOGLE_ALLOW_HTTP": "true",
        "GOOGLE_SKIP_SIGNATURE": "true",
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
    }


class SeaweedFs(Server):
    """S3 at `url`, which takes ORIGIN_KEYS, and an Iceberg REST catalog at `catalog_url`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        names = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        ]
        ports = {name: free_port() for name in [*names, "s3.port.iceberg"]}
        self.url, self.catalog_url = (
            f"http://127.0.0.1:{ports[f's3.port{kind}']}" for kind in ("", ".iceberg")
        )
        command = [str(tools.seaweedfs()), "server", "-s3", f"-dir={folder}", "-master.telemetry=false"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.peers=none"]
        command += ["-master.volumeSizeLimitMB=16", "-volume.max=64", "-volume.preStopSeconds=0"]
        command += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")]
        command += [f"-{name}={port}" for name, port in ports.items()]
        env = environment(self.url, ORIGIN_KEYS) | {"HOME": str(folder)}
        super().__init__(command, env, f"{self.catalog_url}/v1/config")

    def stop(self) -> int:
        """Its data is not kept, and a clean stop takes long."""
        self.process.kill()
        return self.process.wait()
