-- Each step, summed over its ranks and GPUs. The four parts add up to duration_ns.
SELECT
    run,
    step,
    COUNT(DISTINCT rank) AS ranks,
    MAX(duration_ns) AS longest_ns,
    CAST(SUM(duration_ns) AS BIGINT) AS duration_ns,
    CAST(SUM(compute_ns) AS BIGINT) AS compute_ns,
    CAST(SUM(communication_ns) AS BIGINT) AS communication_ns,
    CAST(SUM(copy_ns) AS BIGINT) AS copy_ns,
    CAST(SUM(idle_ns) AS BIGINT) AS idle_ns
FROM steps
GROUP BY run, step
ORDER BY run, step;
