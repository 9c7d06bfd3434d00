"""DuckDB that downloads nothing: its extensions come from their PyPI packages."""

import importlib.util
from pathlib import Path
from typing import Any

from rig.servers import ORIGIN_KEYS, REGION, Keys


def quoted(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def connect(*extensions: str) -> Any:
    """A new in-memory database. It caches what it reads: use a new one for each timed query."""
    import duckdb

    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config=config)
    for name in extensions:
        package = importlib.util.find_spec(f"duckdb_extension_{name}")
        if package is None or package.origin is None:
            raise RuntimeError(f"the package duckdb-extension-{name} is not installed")
        database.execute(f"LOAD {quoted(next(Path(package.origin).parent.rglob('*.duckdb_extension')))}")
    database.execute("SET enable_progress_bar = false")
    return database


def connect_to(endpoint: str, keys: Keys = ORIGIN_KEYS) -> Any:
    """A new database whose s3:// is this endpoint."""
    database = connect("httpfs")
    database.execute(
        f"""CREATE SECRET (TYPE s3, ENDPOINT {quoted(endpoint.removeprefix("http://"))}, URL_STYLE 'path',
            USE_SSL false, REGION {quoted(REGION)},
            KEY_ID {quoted(keys.access)}, SECRET {quoted(keys.secret)})"""
    )
    return database
