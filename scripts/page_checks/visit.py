"""A browser on a real node's status page, and a client that counts what it reads."""

import re
import shutil
import subprocess
import sys
import tempfile
import unittest
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from playwright.sync_api import expect, sync_playwright

from rig import servers, tools

KIB = 1 << 10
MIB = 1 << 20
BLOCK = 256 * KIB
UNITS = ["B", "KiB", "MiB", "GiB", "TiB"]
PHONE_WIDTH = 360
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
]

_browsers: list[Any] = []


@contextmanager
def running_browser() -> Iterator[None]:
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if found is None:
        sys.exit("Chromium is needed: put `chromium` on PATH (on Debian, `apt-get install chromium`)")
    expect.set_options(timeout=servers.PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        _browsers.append(playwright.chromium.launch(executable_path=found, args=BROWSER_FLAGS))
        yield
        _browsers.pop().close()


def size(amount: float) -> str:
    """Bytes as the page writes them, to three digits."""
    power = max(0, (int(amount).bit_length() - 1) // 10)
    scaled = amount / 1024**power
    places = 0 if power == 0 or scaled >= 100 else 1 if scaled >= 10 else 2
    return f"{int(scaled * 10**places + 0.5) / 10**places:g} {UNITS[power]}"


def parse_size(text: str) -> float:
    number, unit = text.split()
    return float(number) * 1024 ** UNITS.index(unit)


def percent(part: float, whole: float) -> str:
    return f"{int(1000 * part / whole + 0.5) / 10:g}%"


def put(root: Path, key: str, length: int) -> None:
    path = root / "lake" / key
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(length)


def get(url: str, headers: Mapping[str, str] | None = None) -> int:
    """Reads a URL, and gives the length of what came."""
    request = urllib.request.Request(url, headers=dict(headers or {}))
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return len(reply.read())


def read(node: servers.Node, key: str, start: int = 0, length: int = MIB) -> int:
    url = f"{node.url}/lake/{urllib.parse.quote(key)}"
    assert get(url, {"Range": f"bytes={start}-{start + length - 1}"}) == length
    return length


def command(node: servers.Node, *arguments: str) -> str:
    """What a `lakecache` command prints, with each run of spaces as one."""
    line: list[str | Path] = [tools.program("lakecache"), *arguments, "--admin", node.admin_url]
    return re.sub(" +", " ", subprocess.check_output(line, text=True))


class Visit:
    """A page, with every address that it asked for and every fault that it reported."""

    def __init__(self, node: servers.Node, scale: float = 1) -> None:
        self.page = _browsers[0].new_page(viewport={"width": 1280, "height": 900}, device_scale_factor=scale)
        self.node = node
        self.addresses: list[str] = []
        self.faults: list[str] = []
        self.page.on("request", lambda request: self.addresses.append(request.url))
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", lambda line: self.faults.append(line.text) if line.type == "error" else None)
        self.page.goto(node.admin_url)

    def shows(self, selector: str, text: str | re.Pattern[str]) -> None:
        expect(self.page.locator(selector).filter(visible=True)).to_contain_text(text)

    def reads(self, selector: str, *texts: str | re.Pattern[str]) -> None:
        """The elements have exactly these texts."""
        expect(self.page.locator(selector).filter(visible=True)).to_have_text(list(texts))

    def event(self, label: str, value: str) -> None:
        self.reads(f'#events div:has(dt:text-is("{label}")) dd', value)

    def fits_a_phone(self) -> None:
        self.page.set_viewport_size({"width": PHONE_WIDTH, "height": 700})
        assert self.page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
        overflowing = (
            "cards => cards.filter(card => card.scrollWidth > card.clientWidth).map(card => card.id)"
        )
        assert self.page.locator(".card:has(table), #events, .problem").evaluate_all(overflowing) == []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        content = self.page.locator("main").inner_html()
        self.page.close()
        assert not re.search("NaN|undefined|Infinity", content), content
        assert all(address.startswith(self.node.admin_url) for address in self.addresses), self.addresses
        assert all("Failed to load resource" in fault for fault in self.faults), self.faults


class Check(unittest.TestCase):
    """Has an origin that counts its own requests and bytes. Its nodes ask it only for what a client reads.

    A node earns a hedged request with each 20 others. So a check that needs exact counts stays below that.
    """

    def assert_no_hedge_was_possible(self) -> None:
        self.assertLess(self.origin.traffic()[0], 20)

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="lakecache-")))
        self.put("a", 32 * MIB)

    @cached_property
    def origin(self) -> servers.DistantOrigin:
        """It serves the objects that were put before its first use."""
        return self.enterContext(servers.DistantOrigin(self.folder / "origin"))

    def put(self, key: str, length: int) -> None:
        put(self.folder / "origin", key, length)

    def start(self, name: str = "cache", flags: Sequence[str] = (), **settings: str) -> servers.Node:
        quiet = {
            "enable_prefetch": "false",
            "enable_datacache_io_adaptor": "false",
            "enable_datacache_async_populate_mode": "false",
            "datacache_mem_size": "256M",
            "metadata_ttl_seconds": "3600",
        }
        variables = {"LAKECACHE_CLUSTER_SECRET": "a secret that is long enough"}
        node = servers.Node(self.origin.url, self.folder / name, quiet | settings, None, flags, variables)
        return self.enterContext(node)

    def visit(self, node: servers.Node) -> Visit:
        return self.enterContext(Visit(node))
