"""Runs statements in a new `lakecache-sql` each time."""

import subprocess
import tempfile
import unittest
from collections.abc import Mapping
from pathlib import Path

from rig import servers, tools


class ProgramCheck(unittest.TestCase):
    """A subclass sets `env`. All its runs share a cache directory."""

    env: Mapping[str, str]
    folder: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="lakecache-sql-")))

    def attempt(self, sql: str, *flags: str) -> subprocess.CompletedProcess[str]:
        command = [str(tools.program("lakecache-sql")), "--format=csv", f"--cache-dir={self.folder}/cache"]
        command += ["--set=datacache_disk_size=256M", *flags, "-c", sql]
        return subprocess.run(
            command, env=self.env, capture_output=True, text=True, timeout=servers.PATIENCE_SECONDS
        )

    def rows(self, sql: str, *flags: str) -> list[str]:
        done = self.attempt(sql, *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout.splitlines()[1:]

    def assert_cached(self, sql: str, expected: list[str], *flags: str) -> None:
        """The second run fetches nothing."""
        self.assertEqual(self.rows(f"SET populate_datacache_mode = 'always'; {sql}", *flags), expected)
        profiled = self.rows(f"{sql}; SHOW PROFILE", *flags)
        self.assertEqual(profiled[: len(expected)], expected)
        self.assertEqual({line for line in profiled if "- OriginBytes" in line}, {"  - OriginBytes: 0.000 B"})
