"""Runs SQL files on the Parquet tables of tracebus, and prints each row as JSON.

spark-submit spark_driver.py FOLDER QUERY.sql...

FOLDER is a path or URL that every executor can read: an output folder, or that of a job with a subfolder for each rank.
"""

import argparse
import json
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession, functions

TABLES = {"gpu_kernel": "gpu.kernel", "steps": "steps", "collectives": "collectives"}


def read_table(spark: SparkSession, folder: str, table: str) -> DataFrame:
    # Spark finds partitions only below one root, and each rank has its own. So they are taken from the paths.
    rows = spark.read.parquet(f"{folder}/{{parquet,*/parquet}}/{table}/run=*/rank=*/*.parquet", mergeSchema=False)
    run, rank = (functions.regexp_extract("_metadata.file_path", r"/run=([^/]+)/rank=(\d+)/[^/]+$", n) for n in (1, 2))
    return rows.withColumns({"run": run, "rank": rank.cast("bigint")})


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder")
    parser.add_argument("queries", nargs="+", type=Path)
    arguments = parser.parse_args()
    queries = {path.stem: path.read_text(encoding="utf-8-sig") for path in arguments.queries}
    spark = SparkSession.builder.appName("tracebus").getOrCreate()
    for view, table in TABLES.items():
        read_table(spark, arguments.folder, table).createTempView(view)
    for name, query in queries.items():
        for row in spark.sql(query).collect():
            print(json.dumps({"query": name, **row.asDict()}, default=str))
    spark.stop()


if __name__ == "__main__":
    main()
