"""The servers that the checks send queries to, and the comparison of their answers."""

import getpass
import math
import shutil
import sys
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pymysql

from rig import servers, tools
from rig.servers import ORIGIN_KEYS, Server

# No check reads from it, but every S3 client must have an endpoint on loopback.
UNUSED_ORIGIN = "http://127.0.0.1:9"


class SqlServer(Server):
    """`lakecache-sql` whose bucket `s3://lake`, with its warehouse, is the directory `lake` in `folder`.

    `flags` replace that bucket and the cache's size.
    """

    def __init__(
        self, folder: Path, flags: Sequence[str] = (), variables: Mapping[str, str] | None = None
    ) -> None:
        (folder / "lake").mkdir(exist_ok=True)
        self.port = servers.free_port()
        admin = f"127.0.0.1:{servers.free_port()}"
        command: list[str | Path] = [tools.program("lakecache-sql"), "--admin-listen", admin]
        command += ["--mysql-listen", f"127.0.0.1:{self.port}", "--cache-dir", folder / "cache"]
        usual = ["--mount", f"lake={folder}/lake", "--set", "warehouse=s3://lake/warehouse"]
        usual += ["--set", "datacache_disk_size=256M"]
        self.admin_url = f"http://{admin}"
        env = servers.environment(UNUSED_ORIGIN, ORIGIN_KEYS) | dict(variables or {})
        super().__init__([*command, *(flags or usual)], env, f"{self.admin_url}/readyz")

    def connect(self) -> Any:
        return pymysql.connect(host="127.0.0.1", port=self.port, user="root", autocommit=True)


class MariaDb(Server):
    """A real MariaDB with its data in `folder`. It listens on a socket there, and on no port."""

    def __init__(self, folder: Path) -> None:
        program = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")
        if not program:
            sys.exit("mariadbd is missing: install mariadb-server")
        self._socket = folder / "mariadb.sock"
        (folder / "mariadb" / "checks").mkdir(parents=True)
        command = [program, "--no-defaults", f"--datadir={folder}/mariadb", f"--socket={self._socket}"]
        command += [
            "--skip-networking",
            "--skip-grant-tables",
            "--skip-innodb",
            f"--user={getpass.getuser()}",
        ]
        command += ["--default-storage-engine=MyISAM", "--default-time-zone=+00:00"]
        command += ["--character-set-server=utf8mb4", "--collation-server=utf8mb4_nopad_bin"]
        super().__init__(command, servers.environment(UNUSED_ORIGIN, ORIGIN_KEYS), probe_url="")

    def connect(self) -> Any:
        return pymysql.connect(
            unix_socket=str(self._socket), user="root", database="checks", collation="utf8mb4_nopad_bin"
        )

    def _status(self) -> int | None:
        if not self._socket.exists():
            return None
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return None
        return 200


def query(connection: Any, sql: str) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall())


def _plain(value: Any) -> Any:
    """Drivers give one value in several types. A date counts as its midnight."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, time):
        return datetime.combine(date.min, value) - datetime.min
    if isinstance(value, date) and not isinstance(value, datetime):
        return datetime.combine(value, time())
    return value


def same_value(left: Any, right: Any) -> bool:
    """Numbers must be equal, unless one is a float."""
    left, right = _plain(left), _plain(right)
    numbers = (int, float, Decimal)
    if isinstance(left, numbers) and isinstance(right, numbers) and float in (type(left), type(right)):
        both_nan = math.isnan(left) and math.isnan(right)
        return both_nan or math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-12)
    return left == right


def same_digits(left: Any, right: Any) -> bool:
    """Engines give a quotient different numbers of digits, so a decimal may be the other value, rounded."""
    if {type(left), type(right)} not in ({Decimal}, {Decimal, float}):
        return same_value(left, right)
    last_digit = max(int(value.as_tuple().exponent) for value in (left, right) if isinstance(value, Decimal))
    return abs(Decimal(left) - Decimal(right)) <= Decimal(1).scaleb(last_digit) / 2 or same_value(left, right)


def _sort_key(row: Sequence[Any]) -> list[tuple[int, Any]]:
    def key(value: Any) -> tuple[int, Any]:
        if isinstance(value, int | float | Decimal):
            return (1, 0) if math.isnan(value) else (2, float(f"{float(value):.6e}"))
        return (0, 0) if value is None else (3, str(value) if isinstance(value, timedelta) else value)

    values = [_plain(value) for value in row]
    exact = [(0, value) if isinstance(value, int | Decimal) else (0, 0) for value in values]
    return [key(value) for value in values] + exact


def same_rows(left: Sequence[Sequence[Any]], right: Sequence[Sequence[Any]], *, in_order: bool) -> bool:
    if not in_order:
        left, right = sorted(left, key=_sort_key), sorted(right, key=_sort_key)
    return len(left) == len(right) and all(
        len(one) == len(other) and all(map(same_value, one, other))
        for one, other in zip(left, right, strict=True)
    )
