"""A node's start, end, errors and warming, on a mounted directory."""

import importlib.metadata
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from unittest import mock

import lakecache

from rig import servers, tools

MIB = 1 << 20
SCRIPT_START = """
import lakecache, os, signal, sys, time
node = lakecache.serve(mounts={"lake": "lake"}, cache_dir="cache")
"""


def is_running(pid: int | str) -> bool:
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2]
    except (FileNotFoundError, ProcessLookupError):
        return False
    return not state.startswith("Z")


class Nodes(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "lake" / "t").mkdir(parents=True)
        for index in range(4):
            file = self.folder / "lake" / "t" / str(index)
            file.write_bytes(bytes([index]) * MIB)
            os.utime(file, (1e9, 1e9))
        variables = servers.environment("http://127.0.0.1:1", servers.ORIGIN_KEYS)
        self.enterContext(mock.patch.dict(os.environ, variables | {"HOME": str(self.folder)}, clear=True))

    def serve(self, **arguments: object) -> lakecache.Node:
        usual = {
            "mounts": {"lake": self.folder / "lake"},
            "cache_dir": "~/cache",
            "datacache_disk_size": "1G",
        }
        return self.enterContext(lakecache.serve(**usual | arguments))

    def run_script(self, code: str) -> tuple[subprocess.Popen[str], str]:
        """Runs a program that starts a node, and gives the first line that it prints."""
        command = [sys.executable, "-W", "error::ResourceWarning", "-c", SCRIPT_START + code]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        script = self.enterContext(subprocess.Popen(command, cwd=self.folder, process_group=0, **pipes))
        return script, script.stdout.readline().strip()

    def test_the_wheel_holds_the_program_and_the_types(self) -> None:
        package = Path(lakecache.__file__).parent
        self.assertFalse(package.is_relative_to(tools.ROOT))
        self.assertTrue((package / "py.typed").exists())
        version = subprocess.check_output([Path(sys.prefix, "bin", "lakecache"), "--version"], text=True)
        self.assertEqual(version.split(), ["lakecache", importlib.metadata.version("lakecache")])

    def test_closing_stops_the_node_and_keeps_its_disk(self) -> None:
        with self.serve() as node:
            self.assertEqual(node.warm("s3://lake/t/"), lakecache.Warmed(4, 4 * MIB, 0, 4 * MIB, 0))
        self.assertFalse(is_running(node.pid))
        self.assertTrue((self.folder / "cache").is_dir())
        self.assertRaisesRegex(lakecache.Error, "it was closed", node.stats)
        warmed = self.serve().warm("s3://lake/t/", pin=timedelta(hours=1))
        self.assertEqual(warmed, lakecache.Warmed(4, 4 * MIB, 4 * MIB, 0, 4 * MIB))

    def test_the_node_ends_with_a_parent_that_exits(self) -> None:
        script, pid = self.run_script("print(node.pid)")
        self.assertEqual(script.wait(), 0)
        self.assertFalse(is_running(pid))

    def test_the_node_ends_with_a_killed_parent_whose_forked_child_lives_on(self) -> None:
        script, pid = self.run_script("os.fork() and print(node.pid, flush=True)\nsys.stdin.read()")
        self.assertTrue(is_running(pid))
        script.kill()
        deadline = time.monotonic() + servers.PATIENCE_SECONDS
        while is_running(pid):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)

    def test_the_node_outlives_ctrl_c_and_a_forked_child(self) -> None:
        code = """
if os.fork() == 0:
    with node:
        sys.exit()
os.wait()
try:
    os.killpg(0, signal.SIGINT)
    time.sleep(60)
except KeyboardInterrupt:
    time.sleep(0.5)
print(node.warm("s3://lake/t/").objects)
"""
        self.assertEqual(self.run_script(code)[1], "4")

    def test_the_node_outlives_the_thread_that_started_it(self) -> None:
        with ThreadPoolExecutor() as pool:
            node = pool.submit(self.serve).result()
        time.sleep(0.5)
        self.assertEqual(node.stats()["BytesRead"], 0)

    def test_a_start_that_fails_names_the_cause(self) -> None:
        self.serve(cache_dir="~/taken")
        for arguments, cause in [
            ({"datacache_mem_sise": "1G"}, "datacache_mem_sise"),
            ({"datacache_mem_size": "lots"}, "datacache_mem_size.*lots"),
            ({"cache_dir": "~/taken"}, "taken"),
            ({"config": "~/missing.conf"}, "missing.conf"),
            ({"origin": "ftp://127.0.0.1:1"}, "origin's URL"),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(lakecache.Error, f"did not start: .*{cause}"):
                self.serve(**arguments)

    def test_a_warm_that_falls_short_names_the_cause(self) -> None:
        node = self.serve(datacache_disk_size="6M", exclude_paths="lake/t/3")
        for location, arguments, cause in [
            ("lake/t", {}, "expected s3://BUCKET/PREFIX"),
            ("s3://lake/t/*", {}, "no object under"),
            ("s3://lake/t/0", {"columns": "amount"}, "these columns: amount"),
            ("s3://lake/t/3", {}, "not cached"),
            ("s3://lake/t/0", {"pin": -1}, "a pin lasts"),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(lakecache.Error, cause):
                node.warm(location, **arguments)
        node.close()
        self.assertRaisesRegex(
            lakecache.Error, "pinned", self.serve(datacache_disk_size="6M").warm, "s3://lake/t/", pin=60
        )

    def test_a_killed_node_is_an_error(self) -> None:
        node = self.serve()
        os.kill(node.pid, signal.SIGKILL)
        os.waitid(os.P_PID, node.pid, os.WEXITED | os.WNOWAIT)
        self.assertRaisesRegex(lakecache.Error, "signal 9", node.stats)

    def test_a_shared_nodes_variables_and_a_proxy_do_not_get_in_the_way(self) -> None:
        os.environ |= {"LAKECACHE_ADMIN_TOKEN": "token", "LAKECACHE_SECRET_ACCESS_KEY_FILE": "missing"}
        os.environ |= {"LAKECACHE_LOG": "off", "http_proxy": "http://127.0.0.1:1"}
        before = dict(os.environ)
        node = self.serve(env={"LAKECACHE_DATACACHE_MEM_SIZE": "32M"})
        self.assertEqual(node.stats()["MemQuotaBytes"], 32 * MIB)
        self.assertEqual(dict(os.environ), before)
        self.assertNotIn(node.boto3()["aws_secret_access_key"], repr(node))

    def test_a_second_node_on_the_default_directory_warns_and_serves(self) -> None:
        self.serve(cache_dir=())
        with self.assertLogs("lakecache", "WARNING") as logs:
            second = self.serve(cache_dir=())
        self.assertIn("running from memory only", "".join(logs.output))
        self.assertEqual(second.warm("s3://lake/t/").fetched_bytes, 4 * MIB)
