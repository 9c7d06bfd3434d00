"""The same tables on each kind of storage, by URL and through a mount."""

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from rig import servers, stores
from rig.servers import ORIGIN_KEYS, Minio
from sql_checks.program import ProgramCheck

ROWS = pa.table({"id": [1, 2, 3], "city": ["São Paulo", "a/b 100%", "a/b 100%"]})


class Stores(ProgramCheck):
    urls: dict[str, str]
    plain_http: str

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        files = cls.folder / "files"
        pq.write_to_dataset(ROWS, files / "in side" / "hive", partition_cols=["city"])
        pq.write_table(ROWS, files / "in side" / "one.parquet")
        write_deltalake(files / "delta", ROWS, partition_by=["city"])
        DeltaTable(files / "delta").delete("id = 3")
        (files / "delta").rename(files / "in side" / "delta")
        objects = {
            str(path.relative_to(files)): path.read_bytes() for path in files.rglob("*") if path.is_file()
        }
        minio = cls.enterClassContext(Minio(cls.folder / "minio"))
        s3 = servers.s3_client(minio.url, ORIGIN_KEYS)
        stores.create_public_bucket(s3, "data")
        for key, data in objects.items():
            s3.put_object(Bucket="data", Key=key, Body=data)
        azurite = cls.enterClassContext(stores.Azurite())
        azurite.create_container("data", objects)
        cls.plain_http = cls.enterClassContext(stores.WebServer(files)).url
        webdav = cls.enterClassContext(stores.WebServer(files, webdav=True)).url
        cls.urls = {
            "az": "az://data",
            "file": f"file://{files}",
            "gs": "gs://data",
            "s3": "s3://data",
            "webdav": webdav,
        }
        cls.env = (
            servers.environment(minio.url, ORIGIN_KEYS)
            | azurite.variables
            | stores.google_variables(minio.url)
        )

    def ways(self, *kinds: str) -> list[tuple[str, str, list[str]]]:
        """Each way to the folder `in side`: its name, its location and the flags that it needs."""
        ways: list[tuple[str, str, list[str]]] = []
        for kind in kinds:
            url = self.urls[kind]
            ways.append((kind, f"{url}/in%20side" if kind == "webdav" else f"{url}/in side", []))
            ways.append((f"{kind}-mount", "s3://m", [f"--mount=m={url}/in%20side"]))
        return ways

    def test_tables_are_read_and_cached(self) -> None:
        tables = {"hive": "PARQUET", "one.parquet": "PARQUET", "delta": "DELTA"}
        query = " UNION ALL ".join(f"SELECT sum(id) FROM `{name}` WHERE city = 'a/b 100%'" for name in tables)
        for way, location, flags in self.ways(*self.urls):
            with self.subTest(way):
                define = "".join(
                    f"CREATE EXTERNAL TABLE `{name}` STORED AS {kind} LOCATION '{location}/{name}';"
                    for name, kind in tables.items()
                )
                self.assert_cached(f"{define} {query} ORDER BY 1", ["2", "5", "5"], *flags)

    def test_a_warehouse_is_written_and_found_again(self) -> None:
        # The stand-in for GCS takes no writes.
        for way, location, flags in self.ways("az", "file", "s3", "webdav"):
            with self.subTest(way):
                flags.append(f"--set=warehouse={location}/warehouse-{way}")
                self.rows(
                    "CREATE TABLE t (id INT, city STRING) PARTITION BY (city);"
                    "INSERT INTO t VALUES (1, 'São Paulo'), (2, 'a/b 100%');"
                    "CREATE VIEW v AS SELECT * FROM t",
                    *flags,
                )
                found = self.rows("SELECT * FROM v ORDER BY id; DROP TABLE t", *flags)
                self.assertEqual(found, ["1,São Paulo", "2,a/b 100%"])

    def test_a_plain_web_server_serves_single_files(self) -> None:
        define = f"CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{self.plain_http}/in%20side"
        self.assertEqual(self.rows(f"{define}/one.parquet'; SELECT sum(id) FROM t"), ["6"])
        self.assertIn(f"cannot list {self.plain_http}/in side/hive/", self.attempt(f"{define}/hive/'").stderr)
