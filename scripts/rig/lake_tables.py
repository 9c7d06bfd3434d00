"""TPC-H's lineitem in the shapes that tables have in a lake. Needs the `clients` environment."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rig import tools

BUCKET = "lake"


def slices(rows: Any, count: int, share: float = 1) -> Iterator[tuple[str, Any]]:
    """Cuts the first `share` of the rows into `count` slices, each with a file name that has no extension."""
    length = int(len(rows) * share)
    for number in range(count):
        start, end = length * number // count, length * (number + 1) // count
        yield f"part-{number:04}", rows[start:end]


def write_monthly(rows: Any, folder: Path) -> None:
    import pyarrow.compute as pc
    import pyarrow.parquet

    month_of_row = pc.strftime(rows["l_shipdate"], "month=%Y-%m")
    for partition in month_of_row.unique().to_pylist():
        (folder / partition).mkdir()
        pyarrow.parquet.write_table(
            rows.filter(pc.equal(month_of_row, partition)), folder / partition / "data.parquet"
        )


def write_small(rows: Any, folder: Path) -> None:
    import pyarrow.parquet

    for name, part in slices(rows, 600, share=0.5):
        pyarrow.parquet.write_table(part, folder / f"{name}.parquet")


def write_orc(rows: Any, folder: Path) -> None:
    import pyarrow.orc

    for name, part in slices(rows, 6):
        pyarrow.orc.write_table(part, folder / f"{name}.orc", stripe_size=4 << 20, compression="zstd")


def write_csv(rows: Any, folder: Path) -> None:
    import pyarrow.csv

    for name, part in slices(rows, 120, share=0.1):
        pyarrow.csv.write_csv(part, folder / f"{name}.csv")


def write_delta(rows: Any, folder: Path) -> None:
    import deltalake

    for _, part in slices(rows, 160, share=0.5):
        deltalake.write_deltalake(folder, part, mode="append")


def write_iceberg(rows: Any, folder: Path) -> None:
    from pyiceberg.catalog.memory import InMemoryCatalog

    from rig.iceberg_io import local_properties

    (folder / "data").mkdir()
    (folder / "metadata").mkdir()
    location = f"s3://{BUCKET}/{folder.name}"
    catalog = InMemoryCatalog("bench", warehouse=location, **local_properties(folder.parents[1]))
    catalog.create_namespace("tpch")
    table = catalog.create_table("tpch.lineitem", rows.schema, location=location)
    for _, part in slices(rows, 60, share=0.5):
        table.append(part)


WRITERS: dict[str, Callable[[Any, Path], None]] = {
    "monthly": write_monthly,
    "small": write_small,
    "orc": write_orc,
    "csv": write_csv,
    "delta": write_delta,
    "iceberg": write_iceberg,
}


def generate(table: str, scale: float) -> Path:
    """A folder that holds BUCKET/TABLE and nothing else. It is made once for each scale."""

    def make_source(folder: Path) -> None:
        generator = tools.virtual_environment("tpch") / "bin" / "tpchgen-cli"
        tools.run(
            generator, "parquet", "--tables=lineitem", f"--scale-factor={scale:g}", "--output-dir", folder
        )

    def make(root: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet

        rows = pyarrow.parquet.read_table(
            tools.made_once(f"lineitem-sf{scale:g}", make_source) / "lineitem.parquet"
        )
        # Not every writer takes string views.
        fields = [
            (it.name, pa.string() if pa.types.is_string_view(it.type) else it.type) for it in rows.schema
        ]
        (root / BUCKET / table).mkdir(parents=True)
        WRITERS[table](rows.cast(pa.schema(fields)), root / BUCKET / table)

    return tools.made_once(f"lake-{table}-sf{scale:g}", make)
