"""Runs each query in DuckDB, on the Parquet tables below the working folder, and prints its rows as a line of JSON."""

import json
import sys
from pathlib import Path

import duckdb

database = duckdb.connect(config={"autoinstall_known_extensions": False})
database.execute("SET enable_progress_bar = false")
database.execute((Path(__file__).parents[2] / "sql/duckdb_views.sql").read_text())
for query in sys.argv[1:]:
    result = database.sql(query)
    print(json.dumps([dict(zip(result.columns, row)) for row in result.fetchall()]))
