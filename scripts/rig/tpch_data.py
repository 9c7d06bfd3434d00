"""TPC-H as Parquet files, and its 22 queries. Needs the `tpch` environment."""

import math
import re
import sys
from pathlib import Path
from typing import Any

from rig import duck, tools

BUCKET = "tpch"
TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]

Rows = list[tuple[Any, ...]]


def generate(scale: float = 1) -> Path:
    """A folder named BUCKET that holds TABLE.parquet for each table. Its parent holds nothing else."""

    def make(folder: Path) -> None:
        generator = Path(sys.prefix) / "bin" / "tpchgen-cli"
        tools.run(generator, "parquet", "--scale-factor", f"{scale:g}", "--output-dir", folder / BUCKET)

    return tools.made_once(f"tpch-sf{scale:g}", make) / BUCKET


def plain_queries() -> dict[int, str]:
    """DuckDB's text of each query, which names the tables."""
    texts = duck.connect("tpch").execute("SELECT query_nr, query FROM tpch_queries()").fetchall()
    return {number: text.strip().removesuffix(";") for number, text in texts}


def queries(location: str | Path = f"s3://{BUCKET}") -> dict[int, str]:
    """Each query over the files in `location`. No view has to read a footer first."""

    def over_files(query: str) -> str:
        used = [table for table in TABLES if re.search(rf"\b{table}\b", query)]
        file = {table: duck.quoted(f"{location}/{table}.parquet") for table in used}
        tables = ", ".join(
            f"{table} AS NOT MATERIALIZED (FROM read_parquet({file[table]}))" for table in used
        )
        return f"WITH {tables} FROM ({query})"

    return {number: over_files(query) for number, query in plain_queries().items()}


def same_rows(ours: Rows, theirs: Rows) -> bool:
    """Equal, but for the last digits of a float, which depend on the order in which threads add."""

    def same(a: Any, b: Any) -> bool:
        return math.isclose(a, b, rel_tol=1e-9) if isinstance(a, float) and isinstance(b, float) else a == b

    pairs = zip(ours, theirs, strict=True)
    return len(ours) == len(theirs) and all(same(a, b) for x, y in pairs for a, b in zip(x, y, strict=True))
