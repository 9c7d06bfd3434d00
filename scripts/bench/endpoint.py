#!/usr/bin/env python3
"""Measures the S3 endpoint. It needs Linux, two cores, and nginx and wrk on PATH.

hits     memory and disk hits against nginx's slice and proxy_cache, on random unaligned ranges of 2 GiB
signed   64 KiB memory hits with and without a signature to check
upload   1 GiB to MinIO, through the node and directly
"""

import argparse
import contextlib
import hashlib
import hmac
import http.client
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from rig import cores, servers, tools
from rig.figures import with_range

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
OBJECTS, OBJECT_BYTES = 16, 128 * MIB
REQUESTS, CONNECTIONS = 100_000, 32
SERVER_CORES, CLIENT_CORES = cores.HALVES
# nginx trusts what it has cached for a day, and so does the node.
TTL = {"metadata_ttl_seconds": "86400"}

NGINX = """
{user} daemon off; pid {folder}/pid; error_log stderr;
worker_processes {workers}; worker_rlimit_nofile 20000;
events {{ worker_connections 1024; }}
http {{
    sendfile on; tcp_nopush off; tcp_nodelay on; keepalive_requests 1000000000; access_log off;
    open_file_cache max=10000 inactive=1h; open_file_cache_valid 1h;
    client_body_temp_path {folder}/t; proxy_temp_path {folder}/t; fastcgi_temp_path {folder}/t;
    uwsgi_temp_path {folder}/t; scgi_temp_path {folder}/t;
    proxy_cache_path {folder}/cache levels=1:2 keys_zone=slices:16m inactive=1d use_temp_path=off;
    server {{ listen {address}; location = /ready {{ return 200; }} location / {{ {location} }} }}
}}
"""
SLICING = """
    slice {size}; proxy_cache slices; proxy_cache_key $uri$slice_range; proxy_cache_valid 200 206 1d;
    proxy_set_header Range $slice_range; proxy_http_version 1.1; proxy_pass {origin};
"""
# The requests are made beforehand, so that wrk spends nothing on choosing or signing them.
WRK = """
local requests, at, threads = {}, 0, 0
function setup(thread) thread:set("start", threads * 7919); threads = threads + 1 end
function init(arguments)
    for request in io.open(arguments[1]):read("*a"):gmatch("[^|]+") do requests[#requests + 1] = request end
    at = start
end
function request() at = at % #requests + 1; return requests[at] end
function done(summary)
    local e = summary.errors
    local errors = e.connect + e.read + e.write + e.status + e.timeout
    print(string.format("[%d, %d, %d]", summary.requests, summary.duration, errors))
end
"""


class Nginx(servers.Server):
    def __init__(self, folder: Path, location: str) -> None:
        folder.mkdir()
        address, user = f"127.0.0.1:{servers.free_port()}", "user root;" if os.geteuid() == 0 else ""
        self.url, config = f"http://{address}", folder / "nginx.conf"
        workers = len(SERVER_CORES)
        config.write_text(
            NGINX.format(user=user, folder=folder, workers=workers, address=address, location=location)
        )
        super().__init__([program("nginx"), "-e", "stderr", "-c", config], os.environ, f"{self.url}/ready")


@dataclass
class Rate:
    reads_per_second: float
    cpu_seconds_per_gb: float


def program(name: str) -> str:
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return found or sys.exit(f"this benchmark needs {name} on PATH")


def data() -> Path:
    """A folder that holds the bucket `lake`."""

    def make(folder: Path) -> None:
        (folder / "lake").mkdir(parents=True)
        for index in range(OBJECTS):
            (folder / "lake" / str(index)).write_bytes(random.Random(index).randbytes(OBJECT_BYTES))

    return tools.made_once("endpoint-data", make)


def headers_for(method: str, url: str, path: str, keys: servers.Keys | None, **more: str) -> dict[str, str]:
    """With a Version 4 signature over all of them, if there are keys."""
    headers = {"host": url.removeprefix("http://"), **more}
    if keys is None:
        return headers
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers |= {"x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": now}
    names, lines = ";".join(sorted(headers)), [f"{name}:{headers[name]}" for name in sorted(headers)]
    canonical = "\n".join([method, path, "", *lines, "", names, "UNSIGNED-PAYLOAD"])
    scope, key = f"{now[:8]}/{servers.REGION}/s3/aws4_request", f"AWS4{keys.secret}".encode()
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    fields = f"Credential={keys.access}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {fields}"}


def check_read(url: str, keys: servers.Keys | None, index: int, start: int, length: int) -> None:
    path, span = f"/lake/{index}", f"bytes={start}-{start + length - 1}"
    with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("GET", path, headers=headers_for("GET", url, path, keys, range=span))
        body = connection.getresponse().read()
    with (data() / "lake" / str(index)).open("rb") as file:
        if body != os.pread(file.fileno(), length, start):
            sys.exit(f"{url}{path} gave wrong bytes for {span}")


def fill(url: str, objects: int, keys: servers.Keys | None = None) -> None:
    for index in range(objects):
        for start in range(0, OBJECT_BYTES, 16 * MIB):
            check_read(url, keys, index, start, 16 * MIB)


def write_requests(file: Path, url: str, size: int, objects: int, keys: servers.Keys | None = None) -> Path:
    """The same seeded ranges for every server."""
    rng, requests = random.Random(size), []
    for number in range(REQUESTS):
        index, start = rng.randrange(objects), rng.randrange(OBJECT_BYTES - size)
        if number < 20:
            check_read(url, keys, index, start, size)
        headers = headers_for("GET", url, f"/lake/{index}", keys, range=f"bytes={start}-{start + size - 1}")
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        requests.append(f"GET /lake/{index} HTTP/1.1\r\n{lines}\r\n")
    file.write_bytes("|".join(requests).encode())
    return file


def cpu_seconds(pid: int) -> float:
    """Of a process and its children."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    own = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return own + sum(cpu_seconds(int(child)) for child in children)


def load(server: Nginx | servers.Node, requests: Path, size: int, seconds: int) -> Rate:
    script = requests.with_suffix(".lua")
    script.write_text(WRK)
    flags = [f"-t{len(CLIENT_CORES)}", f"-c{CONNECTIONS}", f"-d{seconds}s", f"-s{script}"]
    before = cpu_seconds(server.process.pid)
    with cores.only(CLIENT_CORES):
        output = subprocess.check_output([program("wrk"), *flags, server.url, "--", requests], text=True)
    count, microseconds, errors = json.loads(output.splitlines()[-1])
    if errors:
        sys.exit(f"{errors} requests to {server.url} failed:\n{server.said()}")
    return Rate(count / microseconds * 1e6, (cpu_seconds(server.process.pid) - before) / (count * size / 1e9))


def in_turns(cases: Mapping[str, Callable[[], Rate]], rounds: int) -> dict[str, list[Rate]]:
    """The cases take turns, so that a slow spell of the machine falls on all."""
    runs = [{name: case() for name, case in cases.items()} for _ in range(rounds)]
    return {name: [run[name] for run in runs] for name in cases}


def median_rate(runs: Sequence[Rate]) -> float:
    return statistics.median(run.reads_per_second for run in runs)


def warm_page_cache(folder: Path) -> None:
    buffer = bytearray(4 * MIB)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def print_rates(label: str, rates: Mapping[str, Sequence[Rate]], base: Sequence[Rate]) -> None:
    """Each ratio is to the run of `base` in the same round."""
    for name, runs in rates.items():
        reads = [run.reads_per_second for run in runs]
        ratios = [own / other.reads_per_second for own, other in zip(reads, base, strict=True)]
        cpu = [run.cpu_seconds_per_gb for run in runs]
        print(
            f"| {label} | {name} | {with_range(reads, 0)} | {with_range(ratios, 2)} | {with_range(cpu, 2)} |",
            flush=True,
        )


def hits(folder: Path, stack: contextlib.ExitStack, arguments: argparse.Namespace) -> None:
    log = folder / "origin.log"
    tiers = {
        "memory": {"block_cache_enable": "false", "datacache_mem_size": "3G"},
        "disk": {"disable_storage_page_cache": "true", "enable_datacache_async_populate_mode": "false"},
    }
    with cores.only(SERVER_CORES):
        origin = stack.enter_context(Nginx(folder / "origin", f"root {data()}; access_log {log};"))
        nodes = {
            tier: stack.enter_context(servers.Node(origin.url, folder / tier, settings | TTL))
            for tier, settings in tiers.items()
        }
        rivals: dict[str, Nginx | servers.Node] = {**nodes}
        for size in arguments.slices:
            name, location = f"nginx-{size}", SLICING.format(size=size, origin=origin.url)
            rivals[name] = stack.enter_context(Nginx(folder / name, location))
    for server in rivals.values():
        fill(server.url, OBJECTS)
    nodes["disk"].flush()
    os.sync()
    fetches = log.read_text().count('"GET ')

    def case(name: str, size: int) -> Callable[[], Rate]:
        requests = write_requests(folder / f"{name}.requests", rivals[name].url, size, OBJECTS)

        def run() -> Rate:
            warm_page_cache(folder / name)
            return load(rivals[name], requests, size, arguments.seconds)

        return run

    print(
        "| Read | Server | Reads a second | Against the best nginx | Server CPU s/GB |\n|---|---|---|---|---|"
    )
    for kib in arguments.kib:
        rates = in_turns({name: case(name, kib * KIB) for name in rivals}, arguments.rounds)
        best = max((rates[f"nginx-{size}"] for size in arguments.slices), key=median_rate)
        print_rates(f"{kib} KiB", rates, best)
    if log.read_text().count('"GET ') != fetches:
        sys.exit("some reads were misses, so these figures do not count")


def signed(folder: Path, stack: contextlib.ExitStack, arguments: argparse.Namespace) -> None:
    origin = stack.enter_context(Nginx(folder / "origin", f"root {data()};"))
    objects, size = 4, 64 * KIB
    settings = {"block_cache_enable": "false", "datacache_mem_size": "1G"} | TTL

    def case(name: str, keys: servers.Keys | None) -> Callable[[], Rate]:
        with cores.only(SERVER_CORES):
            node = stack.enter_context(servers.Node(origin.url, folder / name, settings, keys))
        fill(node.url, objects, keys)
        requests = write_requests(folder / f"{name}.requests", node.url, size, objects, keys)
        return lambda: load(node, requests, size, arguments.seconds)

    cases = {"unsigned": case("unsigned", None), "signed": case("signed", servers.CLIENT_KEYS)}
    rates = in_turns(cases, arguments.rounds)
    print("| Read | Requests | Reads a second | Against unsigned | Server CPU s/GB |\n|---|---|---|---|---|")
    print_rates("64 KiB", rates, rates["unsigned"])


def upload(folder: Path, stack: contextlib.ExitStack, arguments: argparse.Namespace) -> None:
    minio = stack.enter_context(servers.Minio(folder / "minio"))
    nodes = [
        stack.enter_context(
            servers.Node(minio.url, folder / fills, {"enable_fill_on_write": fills}, keys=servers.CLIENT_KEYS)
        )
        for fills in ("true", "false")
    ]
    direct, source = servers.s3_client(minio.url, servers.ORIGIN_KEYS), folder / "source"
    direct.create_bucket(Bucket="lake")
    with source.open("wb") as file:
        file.writelines((data() / "lake" / str(index)).read_bytes() for index in range(GIB // OBJECT_BYTES))

    def one_put(url: str, keys: servers.Keys) -> None:
        headers = headers_for("PUT", url, "/lake/large", keys) | {"content-length": str(GIB)}
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        with contextlib.closing(connection), source.open("rb") as file:
            connection.request("PUT", "/lake/large", headers=headers)
            connection.sock.sendfile(file)
            connection.getresponse().read()

    def multipart(url: str, keys: servers.Keys) -> None:
        servers.s3_client(url, keys).upload_file(source, "lake", "large")

    def mb_per_second(send: Callable[[str, servers.Keys], None], url: str, keys: servers.Keys) -> float:
        direct.delete_object(Bucket="lake", Key="large")
        os.sync()
        started = time.perf_counter()
        send(url, keys)
        seconds = time.perf_counter() - started
        return direct.head_object(Bucket="lake", Key="large")["ContentLength"] / seconds / 1e6

    print("| Upload | Fill on write | Direct, MB/s | Through the node | Ratio | Node CPU s/GB |")
    print("|---" * 6 + "|")
    routes = [(minio.url, servers.ORIGIN_KEYS), *((node.url, servers.CLIENT_KEYS) for node in nodes)]
    for label, send in [("One PUT, unsigned payload", one_put), ("boto3 `upload_file`", multipart)]:
        before = [cpu_seconds(node.process.pid) for node in nodes]
        runs = [[mb_per_second(send, *route) for route in routes] for _ in range(arguments.rounds)]
        plain, *through = zip(*runs, strict=True)
        for fills, node, rates, used in zip(("On", "Off"), nodes, through, before, strict=True):
            ratio = with_range([rate / peer for rate, peer in zip(rates, plain, strict=True)], 2)
            cpu = (cpu_seconds(node.process.pid) - used) / (arguments.rounds * GIB / 1e9)
            print(f"| {label} | {fills} | {with_range(plain)} | {with_range(rates)} | {ratio} | {cpu:.2f} |")


def main() -> None:
    benchmarks = {"hits": hits, "signed": signed, "upload": upload}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--seconds", type=int, default=1, help="of each run of wrk (1)")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each case; the median counts (5)")
    parser.add_argument("--kib", type=int, nargs="+", default=[4, 64, 1024], help="the read sizes of hits")
    parser.add_argument("--slices", nargs="+", default=["1m"], help="nginx's slice sizes to try (1m)")
    arguments = parser.parse_args()
    if arguments.benchmark == "upload":
        tools.enter_environment("tpch")
    data()
    # Not the system's temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=tools.TOOLS) as folder, contextlib.ExitStack() as stack:
        benchmarks[arguments.benchmark](Path(folder), stack, arguments)


if __name__ == "__main__":
    main()
