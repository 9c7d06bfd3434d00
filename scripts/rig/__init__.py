"""What the scripts share: installed tools, loopback servers, and TPC-H in DuckDB."""
