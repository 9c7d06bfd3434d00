"""The expressions and queries of expressions.txt must give what a real MariaDB gives."""

import re
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path

import pymysql

from rig import tools
from sql_checks.server import MariaDb, SqlServer, query, same_rows

CASES = Path(__file__).with_name("expressions.txt").read_text()
FUNCTIONS = tools.ROOT / "crates" / "lakecache-sql" / "src" / "dialect" / "functions"

TABLE = """CREATE TABLE v (
    id INT, i INT, j BIGINT, m DECIMAL(9, 2), x DOUBLE, flag BOOLEAN,
    s VARCHAR(40), n VARCHAR(40), e VARCHAR(40), d DATE, t DATETIME(6), c TIME
)"""
# `n` is a number as text, and `e` a date as text.
ROWS = """INSERT INTO v VALUES
    (1, 7, 2, 9.50, 2.5, TRUE, 'hello', '10', '2025-01-31 23:05:09',
        '2025-01-31', '2025-01-31 23:05:09', '23:05:09'),
    (2, -7, 3, -1.25, -0.75, FALSE, 'Zoë', '9', '2024-02-29',
        '2024-02-29', '2024-12-30 00:00:00.250000', '00:00:00'),
    (3, 0, 0, 0, 0, TRUE, '', '0', '2023-1-1 8:05',
        '2023-01-01', '1969-12-31 12:00:00', '12:00:00'),
    (4, 2147483647, 5, 1234567.89, 1234.5678, TRUE, ' a,b,1% ', '-7', '20210103',
        '2021-01-03', '2000-02-29 01:02:03', '01:02:03'),
    (5, 15, 2, 2.55, 1, FALSE, 'a,b,c', '007', 'soon',
        '2024-12-30', '2026-01-01 13:00:00', '13:00:00'),
    (6, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"""


def cases() -> Iterator[tuple[str, str]]:
    """Each is our text and MariaDB's."""
    for line in CASES.splitlines():
        if line and not line.startswith("#"):
            for case in line.split(" # ")[0].split("; "):
                ours, _, theirs = case.partition(" => ")
                yield ours, theirs or ours


def as_query(case: str) -> str:
    return case if case.startswith(("SELECT", "(SELECT", "WITH")) else f"SELECT id, {case} FROM v"


class SameValuesAsMariaDb(unittest.TestCase):
    def test_expressions_and_queries(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="lakecache-sql-")))
        ours = self.enterContext(self.enterContext(SqlServer(folder)).connect())
        mariadb = self.enterContext(self.enterContext(MariaDb(folder)).connect())
        # With these, MariaDB reads `||` as we do, and gives a quotient of two places as many as StarRocks.
        query(mariadb, "SET sql_mode = 'PIPES_AS_CONCAT', div_precision_increment = 6")
        for connection in (ours, mariadb):
            query(connection, TABLE)
            query(connection, ROWS)
        faults = []
        for case, their_case in cases():
            try:
                expected = query(mariadb, as_query(their_case))
                found = query(ours, as_query(case))
            except pymysql.Error as error:
                faults.append(f"{case}\n  failed: {error}")
                continue
            is_ordered = bool(re.search(r"ORDER BY (?![^(]*\))", case)) and "OVER" not in case
            if not same_rows(found, expected, in_order=is_ordered):
                faults.append(f"{case}\n  ours:    {found}\n  MariaDB: {expected}")
        self.assertFalse(bool(faults), "\n" + "\n".join(faults))

    def test_every_function_of_the_dialect_has_a_case(self) -> None:
        source = "".join(path.read_text() for path in FUNCTIONS.glob("*.rs"))
        names = set(
            re.findall(r'(?:rewrite|RowFunction::new|of_double!|^    )\(\s*"([a-z_0-9]+)"', source, re.M)
        )
        self.assertGreater(len(names), 100)
        used = set(re.findall(r"\w+", " ".join(case for case, _ in cases())))
        self.assertEqual(names - used, set())
