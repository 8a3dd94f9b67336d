-- Gives DuckDB the tables that the queries read: those in and below the working folder.
CREATE MACRO tracebus(name) AS TABLE
SELECT *
FROM read_parquet(
    '**/parquet/' || name || '/run=*/rank=*/*.parquet',
    hive_partitioning = true,
    hive_types = {'run': 'VARCHAR', 'rank': 'BIGINT'},
    union_by_name = true
);
CREATE VIEW gpu_kernel AS FROM tracebus('gpu.kernel');
CREATE VIEW steps AS FROM tracebus('steps');
CREATE VIEW collectives AS FROM tracebus('collectives');
