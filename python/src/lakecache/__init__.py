"""A memory and disk cache for data-lake analytics on object storage.

`serve` starts a node beside this process, and the `Node` has the settings that point each engine at it:

    with lakecache.serve() as node:
        sales = polars.scan_parquet("s3://lake/sales/", storage_options=node.polars())
"""

from lakecache._errors import Error
from lakecache._node import Node, Warmed, serve

__all__ = ["Error", "Node", "Warmed", "serve"]
