"""Lets PyIceberg find s3:// paths in a local folder, so that one table serves local and remote reads."""

from pathlib import Path

from pyarrow.fs import LocalFileSystem, SubTreeFileSystem
from pyiceberg.io.pyarrow import PyArrowFileIO


class FolderIO(PyArrowFileIO):  # type: ignore[misc]
    def __init__(self, properties: dict[str, str]) -> None:
        super().__init__(properties)
        folder = SubTreeFileSystem(properties["folder"], LocalFileSystem())
        self.fs_by_scheme = lambda *_: folder


def local_properties(root: Path) -> dict[str, str]:
    """The properties of a catalog or table whose buckets are the folders of `root`."""
    return {"py-io-impl": f"{__name__}.FolderIO", "folder": str(root)}
