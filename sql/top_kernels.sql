-- The 20 kernels of each run that took the most time, over all ranks.
WITH totals AS (
    SELECT
        run,
        name,
        COUNT(*) AS calls,
        CAST(SUM(duration_ns) AS BIGINT) AS total_ns,
        MIN(duration_ns) AS min_ns,
        MAX(duration_ns) AS max_ns
    FROM gpu_kernel
    GROUP BY run, name
),
placed AS (
    SELECT *, ROW_NUMBER() OVER (PARTITION BY run ORDER BY total_ns DESC, name) AS place FROM totals
)
SELECT run, total_ns, calls, min_ns, max_ns, name
FROM placed
WHERE place <= 20
ORDER BY run, place;
