-- How often each rank came last to a collective, and how long the others waited for it. The rank that comes last
-- has the shortest time in the collective. These are the sums of `tracebus report --view ranks`.
WITH own AS (
    SELECT run, id, rank, MIN(duration_ns) AS duration_ns, MIN(start_ns) AS start_ns, MAX(end_ns) AS end_ns
    FROM collectives
    WHERE synchronizing
    GROUP BY run, id, rank
),
met AS (
    SELECT
        *,
        COUNT(*) OVER (PARTITION BY run, id) AS ranks,
        MIN(duration_ns) OVER (PARTITION BY run, id) AS shortest_ns,
        SUM(duration_ns) OVER (PARTITION BY run, id) AS total_ns
    FROM own
),
tied AS (
    SELECT *, COUNT(*) FILTER (WHERE duration_ns = shortest_ns) OVER (PARTITION BY run, id) AS ties FROM met
),
waited AS (
    SELECT *, CAST(FLOOR((total_ns - shortest_ns * ranks) / NULLIF(ranks - ties, 0)) AS BIGINT) AS wait_ns FROM tied
),
judged AS (
    -- A trial is a collective in which the others took more than 5% longer than the last to come.
    SELECT *, wait_ns * 20 > shortest_ns AS is_trial, wait_ns * 20 > shortest_ns AND duration_ns = shortest_ns AS is_late
    FROM waited
),
sized AS (
    SELECT
        run,
        rank,
        FLOOR(LOG2(wait_ns + 0.5)) AS size,
        COUNT(*) FILTER (WHERE ranks > 1) AS collectives,
        MIN(start_ns) AS start_ns,
        MAX(end_ns) AS end_ns,
        COUNT(*) FILTER (WHERE is_trial) AS trials,
        SUM(CASE WHEN is_trial THEN ties / ranks ELSE 0 END) AS expected,
        COUNT(*) FILTER (WHERE is_late) AS late,
        SUM(CASE WHEN is_late THEN wait_ns ELSE 0 END) AS wait_ns
    FROM judged
    GROUP BY 1, 2, 3
),
longer AS (
    -- Sums over the waits of each size and above.
    SELECT
        run,
        rank,
        collectives,
        MAX(end_ns) OVER (PARTITION BY run, rank) - MIN(start_ns) OVER (PARTITION BY run, rank) AS span_ns,
        SUM(trials) OVER downwards AS trials,
        SUM(expected) OVER downwards AS expected,
        SUM(late) OVER downwards AS late,
        SUM(wait_ns) OVER downwards AS wait_ns
    FROM sized
    WINDOW downwards AS (PARTITION BY run, rank ORDER BY size DESC NULLS LAST)
)
SELECT
    run,
    rank,
    -- It costs 1% of the run, and by Chernoff's bound chance makes a rank late so often in under 1% of jobs.
    MAX(CASE
        WHEN wait_ns < FLOOR(span_ns / 100) OR late <= expected THEN 0
        WHEN late = trials THEN late * LN(late / expected)
        ELSE late * LN(late / expected) + (trials - late) * LN((trials - late) / (trials - expected))
    END) > LN(100 * COUNT(*) OVER (PARTITION BY run)) AS blamed,
    CAST(MAX(late) AS BIGINT) AS late,
    CAST(SUM(collectives) AS BIGINT) AS collectives,
    CAST(MAX(wait_ns) AS BIGINT) AS wait_ns,
    MAX(span_ns) AS span_ns
FROM longer
GROUP BY run, rank
ORDER BY 1, 3 DESC, 6 DESC, 2;
