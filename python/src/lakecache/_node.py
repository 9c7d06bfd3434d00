"""Starting a node, its settings for each engine, and its admin API."""

import dataclasses
import http.client
import json
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import timedelta
from typing import Any, Self
from urllib.parse import urlsplit

from lakecache._errors import Error
from lakecache._process import Process

StrPath = str | os.PathLike[str]

# Clients must sign with some region. The node takes any, and finds each bucket's own.
REGION = "us-east-1"
ACCESS_KEY_ID = "lakecache-python"
# A warm sends its progress five times a second, so this bounds silence and not its length.
ADMIN_TIMEOUT_SECONDS = 60
# No load balancer needs time to notice a stop, and this module speaks plain HTTP to the admin API.
DEFAULTS = {"shutdown_delay_seconds": "0", "admin_tls": "false"}
# These are meant for a node that others share. They also match the forms that end in _FILE.
NOT_INHERITED = ("LAKECACHE_ACCESS_KEY_ID", "LAKECACHE_SECRET_ACCESS_KEY", "LAKECACHE_ADMIN_TOKEN")


@dataclasses.dataclass(frozen=True)
class Warmed:
    """What `Node.warm` did. `cached_bytes` were there already, and `fetched_bytes` were not."""

    objects: int
    total_bytes: int
    cached_bytes: int
    fetched_bytes: int
    pinned_bytes: int


class Node:
    """A running node, from `serve`. It stops when its `with` block ends, on `close`, or with this process."""

    def __init__(self, process: Process, secret: str) -> None:
        self._process = process
        self._secret = secret

    @property
    def endpoint_url(self) -> str:
        """The address of the S3 endpoint."""
        return self._process.endpoint_url

    @property
    def admin_url(self) -> str:
        """The address of the status page, which `lakecache stats --admin` takes too."""
        return self._process.admin_url

    @property
    def pid(self) -> int:
        """The id of the node's process."""
        return self._process.pid

    def duckdb(self) -> str:
        """A statement for `connection.execute`. It replaces that database's unnamed S3 secret."""
        url = urlsplit(self.endpoint_url)
        return (
            f"CREATE OR REPLACE SECRET (TYPE s3, ENDPOINT '{url.netloc}', URL_STYLE 'path', "
            f"USE_SSL {url.scheme == 'https'}, REGION '{REGION}', "
            f"KEY_ID '{ACCESS_KEY_ID}', SECRET '{self._secret}')"
        )

    def polars(self) -> dict[str, str]:
        """The `storage_options` of Polars' `scan_*`, `read_*`, `sink_*` and `write_*`."""
        options = {
            "aws_endpoint_url": self.endpoint_url,
            "aws_allow_http": "true",
            "aws_virtual_hosted_style_request": "false",
            "aws_region": REGION,
            "aws_access_key_id": ACCESS_KEY_ID,
            "aws_secret_access_key": self._secret,
        }
        # That variable beats `aws_endpoint_url`. Older engines do not know the option that beats it in turn.
        if "AWS_ENDPOINT_URL_S3" in os.environ:
            options["aws_endpoint_url_s3"] = self.endpoint_url
        return options

    def deltalake(self) -> dict[str, str]:
        """The `storage_options` of `DeltaTable` and `write_deltalake`."""
        return {name.upper(): value for name, value in self.polars().items()}

    def pyarrow(self) -> dict[str, Any]:
        """The keyword arguments of `pyarrow.fs.S3FileSystem`."""
        return {
            "endpoint_override": self.endpoint_url,
            "region": REGION,
            "access_key": ACCESS_KEY_ID,
            "secret_key": self._secret,
        }

    def pyiceberg(self) -> dict[str, str]:
        """Properties for PyIceberg's `load_catalog`. The catalog's own calls do not go through the node."""
        return {
            "s3.endpoint": self.endpoint_url,
            "s3.region": REGION,
            "s3.access-key-id": ACCESS_KEY_ID,
            "s3.secret-access-key": self._secret,
        }

    def boto3(self) -> dict[str, Any]:
        """The keyword arguments of `boto3.client("s3", ...)`."""
        return {
            "endpoint_url": self.endpoint_url,
            "region_name": REGION,
            "aws_access_key_id": ACCESS_KEY_ID,
            "aws_secret_access_key": self._secret,
        }

    def stats(self) -> dict[str, int]:
        """Every counter since the node started, such as `BytesRead` and `OriginBytes`."""
        [counters] = self._call("GET", "/api/stats")
        return dict(counters)

    def warm(
        self, location: str, *, columns: str | Sequence[str] = (), pin: timedelta | float | None = None
    ) -> Warmed:
        """Loads the objects whose keys begin with `s3://BUCKET/PREFIX`, and returns once they are stored.

        `columns` loads only those columns of Parquet files. `pin` protects the data from eviction for that
        long, in seconds if it is a number. It raises `Error` unless all is cached, and pinned if asked.
        """
        request = {
            "location": location,
            "columns": [columns] if isinstance(columns, str) else list(columns),
            "pin_seconds": pin.total_seconds() if isinstance(pin, timedelta) else pin,
        }
        lines = self._call("POST", "/api/warm", request)
        cut_short: dict[str, Any] = {"error": "the node stopped"}
        last = next((line for line in lines if line["done"] or "error" in line), cut_short)
        if "error" in last:
            raise Error(f"the warm of {location} failed: {last['error']}")
        warmed = Warmed(**{field.name: last[field.name] for field in dataclasses.fields(Warmed)})
        if warmed.objects == 0:
            raise Error(f"there is no object under {location}: a prefix is the start of a key, not a pattern")
        if last["unstored_bytes"]:
            raise Error(
                f"{last['unstored_bytes']:,} of the {warmed.total_bytes:,} bytes under {location} are not "
                "cached: they do not fit, or are never cached. Warm less, or raise datacache_disk_size"
            )
        if pin is not None and warmed.pinned_bytes < warmed.total_bytes:
            raise Error(
                f"only {warmed.pinned_bytes:,} of the {warmed.total_bytes:,} bytes under {location} are "
                "pinned, since pins take up to half of the quota. Pin less, or raise datacache_disk_size"
            )
        return warmed

    def close(self) -> None:
        """Stops the node. What it has on disk serves the next one."""
        self._process.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<lakecache.Node at {self.endpoint_url}, status page at {self.admin_url}>"

    def _call(self, method: str, path: str, body: object = None) -> Iterator[dict[str, Any]]:
        """Each line of the admin API's reply. Unlike urllib, http.client never goes through a proxy."""
        self._process.check_running()
        address = urlsplit(self.admin_url).netloc
        try:
            with closing(http.client.HTTPConnection(address, timeout=ADMIN_TIMEOUT_SECONDS)) as connection:
                connection.request(method, path, None if body is None else json.dumps(body))
                reply = connection.getresponse()
                if reply.status != http.HTTPStatus.OK:
                    raise Error(reply.read().decode().strip())
                yield from map(json.loads, reply)
        except (OSError, http.client.HTTPException) as error:
            raise Error(f"the node at {address} did not answer: {error}") from error


def serve(
    origin: str | None = None,
    *,
    cache_dir: StrPath | Sequence[StrPath] = (),
    mounts: Mapping[str, StrPath] | None = None,
    config: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    **settings: str | float | bool | os.PathLike[str],
) -> Node:
    """Starts a node on free loopback ports, and returns once it serves.

    Args:
        origin: An S3-compatible endpoint. By default it is the one of the AWS configuration.
        cache_dir: One or more directories for the disk tier. By default it is in the user's cache directory.
        mounts: Bucket names for `gs://`, `az://`, `hdfs://`, `s3://` and `https://` locations or directories.
        config: A file of settings.
        env: Environment variables for the node alone, such as `AWS_PROFILE`.
        settings: Any setting by its name, such as `datacache_disk_size="50G"`.

    Raises:
        Error: The node did not start. The message names the cause.
    """
    directories = [cache_dir] if isinstance(cache_dir, str | os.PathLike) else cache_dir
    flags = ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]
    flags += [f"--cache-dir={_expand_home(directory)}" for directory in directories]
    flags += [f"--mount={bucket}={_expand_home(location)}" for bucket, location in (mounts or {}).items()]
    flags += [f"--set={name}={value}" for name, value in (DEFAULTS | settings).items()]
    if origin is not None:
        flags.append(f"--origin={origin}")
    if config is not None:
        flags.append(f"--config={_expand_home(config)}")

    secret = secrets.token_hex(20)
    given = {**os.environ, **(env or {})}
    variables = {name: value for name, value in given.items() if not name.startswith(NOT_INHERITED)}
    variables |= {"LAKECACHE_ACCESS_KEY_ID": ACCESS_KEY_ID, "LAKECACHE_SECRET_ACCESS_KEY": secret}
    return Node(Process(flags, variables), secret)


def _expand_home(location: StrPath) -> str:
    # pathlib would turn a URL's two slashes into one.
    return os.path.expanduser(location)  # noqa: PTH111
