"""PyMySQL > lakecache-sql > MinIO."""

import tempfile
import unittest
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from rig import servers, tools
from rig.servers import ORIGIN_KEYS, Minio, Server

PASSWORD = "sésame"


class PyMySql(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="lakecache-sql-")))
        # MinIO takes the folders that it finds as buckets.
        (cls.folder / "minio" / "data" / "lake").mkdir(parents=True)
        cls.minio = cls.enterClassContext(Minio(cls.folder / "minio"))

    def setUp(self) -> None:
        self.port, admin = servers.free_port(), f"127.0.0.1:{servers.free_port()}"
        command = [tools.program("lakecache-sql"), "--origin", self.minio.url, "--admin-listen", admin]
        command += ["--mysql-listen", f"127.0.0.1:{self.port}", "--cache-dir", self.folder / "cache"]
        command += ["--set", "warehouse=s3://lake/warehouse", "--set", "datacache_disk_size=256M"]
        env = servers.environment(self.minio.url, ORIGIN_KEYS) | {"LAKECACHE_MYSQL_PASSWORD": PASSWORD}
        self.server = self.enterContext(Server(command, env, f"http://{admin}/readyz"))

    def connect(self, password: str = PASSWORD, **options: Any) -> Any:
        connection = pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", password=password.encode(), **options
        )
        return self.enterContext(connection)

    def test_a_wrong_password_is_refused(self) -> None:
        for password in ("", "sesame"):
            with self.assertRaisesRegex(pymysql.OperationalError, "1045"):
                self.connect(password)

    def test_values_keep_their_types_through_a_table_and_a_restart(self) -> None:
        row = (1, 2**64 - 1, 1.5, Decimal("-0.10"), "it's \"\\ \n\0 süd 🌊", b"\0\xff", date(2025, 1, 2))
        row += (datetime(2025, 1, 2, 3, 4, 5, 678), timedelta(hours=1, seconds=2), None)
        connection = self.connect(database="default")
        cursor = connection.cursor()
        cursor.execute(
            "CREATE TABLE kinds (Flag BOOLEAN, u BIGINT UNSIGNED, f DOUBLE, m DECIMAL(9, 2), s STRING,"
            " b VARBINARY, d DATE, t DATETIME, c TIME, n INT)"
        )
        self.assertEqual(
            cursor.executemany(f"INSERT INTO kinds VALUES ({', '.join(['%s'] * 10)})", [row, row]), 2
        )
        with self.assertRaisesRegex(pymysql.OperationalError, "cannot roll back"):
            connection.rollback()
        self.assertEqual(self.server.stop(), 0)
        self.server.start()
        cursor = self.connect().cursor()
        cursor.execute("SELECT * FROM kinds")
        self.assertEqual(cursor.fetchall(), (row, row))
        self.assertEqual(cursor.description[0][0], "Flag")

    def test_a_large_table_is_uploaded_in_parts_and_then_read_from_the_cache(self) -> None:
        cursor = self.connect().cursor()
        noise = "SELECT value AS id, random() AS a, random() AS b FROM range(700000)"
        self.assertEqual(cursor.execute(f"CREATE TABLE large AS {noise}"), 700000)
        cursor.execute("CACHE SELECT id FROM large")
        cursor.execute("SELECT sum(id) FROM large")
        self.assertEqual(cursor.fetchone(), (sum(range(700000)),))
        cursor.execute("SHOW PROFILE")
        self.assertIn(("  - OriginBytes: 0.000 B",), cursor.fetchall())
        cursor.execute("DROP TABLE large")

    def test_results_stream_follow_each_other_and_may_end_in_an_error(self) -> None:
        cursor = self.connect(client_flag=CLIENT.MULTI_STATEMENTS).cursor(pymysql.cursors.SSCursor)
        cursor.execute("SELECT 1; SELECT 9223372036854675808 + value FROM range(100001) LIMIT 200000")
        self.assertEqual(cursor.fetchall(), [(1,)])
        with self.assertRaisesRegex(pymysql.OperationalError, "out of range for BIGINT"):
            cursor.nextset()
            cursor.fetchall()
        cursor.execute("SELECT @@version_comment")
        self.assertEqual(cursor.fetchall(), [("lakecache-sql",)])
