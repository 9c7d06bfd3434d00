"""The drivers that tools use: SQLAlchemy, Connector/Python, MariaDB's JDBC driver and Node's mysql2."""

import json
import os
import subprocess
import tempfile
import unittest
import warnings
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import mysql.connector
import pandas as pd
import sqlalchemy as sa

from rig import servers, tools
from sql_checks.server import SqlServer, query

HERE = Path(__file__).parent
JDBC_DRIVER = "/usr/share/java/mariadb-java-client.jar"
MYSQL2_VERSION = "3.27.0"

SETUP = """CREATE DATABASE shop;
CREATE TABLE shop.orders
    (id BIGINT NOT NULL, Price DECIMAL(9, 2), note STRING, day DATE, at DATETIME, paid BOOLEAN);
INSERT INTO shop.orders VALUES
    (1, 9.5, 'süd', '2025-01-02', '2025-01-02 03:04:05', TRUE), (2, NULL, NULL, NULL, NULL, NULL);
COPY (SELECT id, note FROM shop.orders) TO 's3://lake/notes.parquet';
CREATE EXTERNAL TABLE shop.notes STORED AS PARQUET LOCATION 's3://lake/notes.parquet';
CREATE VIEW shop.totals AS SELECT day, sum(price) AS total FROM shop.orders GROUP BY day"""


class Clients(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="lakecache-sql-")))
        cls.server = cls.enterClassContext(SqlServer(folder))
        with cls.server.connect() as connection:
            for statement in SETUP.split(";"):
                query(connection, statement)

    def output_of(self, *command: str | Path, env: dict[str, str] | None = None) -> list[str]:
        done = subprocess.run(
            [*command, str(self.server.port)],
            env=env,
            capture_output=True,
            text=True,
            timeout=servers.PATIENCE_SECONDS,
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout.splitlines()

    def test_sqlalchemy_reflects_tables_and_views_for_pandas(self) -> None:
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("error", sa.exc.SAWarning)
        engine = sa.create_engine(f"mysql+pymysql://root@127.0.0.1:{self.server.port}/shop")
        self.addCleanup(engine.dispose)
        inspector = sa.inspect(engine)
        self.assertEqual(inspector.get_table_names(), ["notes", "orders"])
        self.assertEqual(inspector.get_view_names(), ["totals"])
        self.assertEqual([inspector.has_table(name) for name in ("orders", "lost")], [True, False])
        for table, expected in {
            "orders": "id BIGINT, Price DECIMAL(9, 2), note TEXT, day DATE, at DATETIME, paid TINYINT",
            "notes": "id BIGINT, note TEXT",
            "totals": "day DATE, total DECIMAL(19, 2)",
        }.items():
            columns = inspector.get_columns(table)
            self.assertEqual(", ".join(f"{column['name']} {column['type']}" for column in columns), expected)
        frame = pd.read_sql_table("orders", engine).sort_values("id")
        self.assertEqual(frame.iloc[0].tolist()[:3], [1, 9.5, "süd"])

    def test_connector_python_prepares_statements(self) -> None:
        values = (-(2**63), 2**64 - 1, -5, 0.1, Decimal("-0.10"), "it's \\ ? \0 🌊", b"\0\xff", None)
        values += (date(2025, 1, 2), datetime(2025, 1, 2, 3, 4, 5, 678), timedelta(hours=1, seconds=2))
        with mysql.connector.connect(
            host="127.0.0.1", port=self.server.port, user="root", database="shop"
        ) as connection:
            cursor = connection.cursor(prepared=True)
            cursor.execute(f"SELECT {', '.join('?' * len(values))}", values)
            [found] = cursor.fetchall()
            self.assertEqual(
                [Decimal(found[4]), *found[:4], *found[5:]], [values[4], *values[:4], *values[5:]]
            )
            select = "SELECT * FROM orders WHERE id = ? AND '?' <> ? LIMIT ?"
            first = (1, Decimal("9.50"), "süd", date(2025, 1, 2), datetime(2025, 1, 2, 3, 4, 5), 1)
            for key, rows in [(1, [first]), (2, [(2, *[None] * 5)]), (3, [])]:
                cursor.execute(select, (key, "' OR '1", 5))
                self.assertEqual(cursor.fetchall(), rows)
            with self.assertRaisesRegex(mysql.connector.Error, "not found"):
                cursor.execute("SELECT ? FROM lost", (1,))

    def test_jdbc_reads_metadata_and_prepares_on_either_side(self) -> None:
        rows = ["1 9.50 süd 2025-01-02 2025-01-02 03:04:05.0 true", "0 keys"]
        columns = "id BIGINT, Price DECIMAL, note TEXT, day DATE, at DATETIME, paid BIT"
        expected = ["notes TABLE, orders TABLE, totals VIEW", columns, *rows]
        java = ["java", "-Dfile.encoding=UTF-8", "--class-path", JDBC_DRIVER, HERE / "JdbcCheck.java"]
        self.assertEqual(self.output_of(*java), expected * 2)

    def test_mysql2_prepares_statements(self) -> None:
        def install(folder: Path) -> None:
            tools.run(
                "npm", "install", "--silent", "--no-audit", "--prefix", folder, f"mysql2@{MYSQL2_VERSION}"
            )

        modules = tools.made_once(f"mysql2-{MYSQL2_VERSION}", install) / "node_modules"
        lines = self.output_of(
            "node", HERE / "mysql2_check.js", env={**os.environ, "NODE_PATH": str(modules)}
        )
        row = {
            "id": 1,
            "Price": "9.50",
            "note": "süd",
            "day": "2025-01-02",
            "at": "2025-01-02 03:04:05",
            "paid": 1,
        }
        self.assertEqual(
            [json.loads(line) for line in lines], [[row], [{**row, "at": "2025-01-02 03:04:05.000000"}]]
        )

    def test_the_statements_that_tools_send_first(self) -> None:
        with self.server.connect() as connection:
            query(connection, "set autocommit=1, sql_mode = concat(@@sql_mode,',STRICT_TRANS_TABLES')")
            query(connection, "SET sql_select_limit = 2 * 5")
            for sql, first_cells in [
                ("SHOW VARIABLES WHERE Variable_name IN ('version_comment', 'x')", ["version_comment"]),
                ("SHOW VARIABLES WHERE Value = '10'", ["sql_select_limit"]),
                ("SHOW COLLATION WHERE `Charset` = 'utf8mb4' AND `Default` = 'Yes'", ["utf8mb4_bin"]),
                ("SHOW CHARACTER SET", ["utf8mb4"]),
                ("SHOW ENGINES", ["lakecache"]),
                ("SHOW KEYS FROM orders FROM shop", []),
                ("SHOW GLOBAL STATUS LIKE 'Ssl_cipher'", []),
                ("SHOW TABLE STATUS FROM shop LIKE 'o%'", ["orders"]),
                ("SHOW FULL TABLES FROM shop WHERE Table_type = 'VIEW'", ["totals"]),
                ("SHOW FULL COLUMNS FROM shop.notes WHERE Collation IS NOT NULL", ["note"]),
            ]:
                self.assertEqual([row[0] for row in query(connection, sql)], first_cells, sql)
            [(_, definition)] = query(connection, "SHOW CREATE TABLE shop.notes")
            query(connection, definition.replace("CREATE", "CREATE OR REPLACE"))
