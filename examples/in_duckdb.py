"""From a raw table to a finished report without leaving SQL, then scoring rows with a fit."""

import duckdb

import polars_mvn as mvn

con = duckdb.connect()
mvn.sql.register(con)
con.execute("""
    CREATE TABLE flights AS
    SELECT make_date(2013, month, day) AS date, * FROM 'data/flights.parquet'
""")


def show(title, query):
    print(title, con.sql(query), sep="\n")


# Each load reads only its own rows, and adds a row of statistics for each day and airport.
STATS = "mvn_stats('batch', ['dep_delay', 'arr_delay', 'distance'], group_by := ['date', 'origin'])"
con.execute(f"""
    CREATE TABLE daily AS WITH batch AS (FROM flights WHERE month < 12) FROM {STATS};
    INSERT INTO daily WITH batch AS (FROM flights WHERE month = 12) FROM {STATS};
""")

# The whole report comes from those statistics.
show(
    "The worst weeks",
    """
    SELECT week, stats.n, stats.mean[2] AS arr_delay, mvn_corr(stats)[1][2] AS r
    FROM (SELECT week(date) AS week, mvn_merge(list(s)) AS stats FROM daily s GROUP BY week)
    ORDER BY arr_delay DESC LIMIT 3
    """,
)
con.execute("""
    CREATE TABLE airports AS SELECT origin, unnest(mvn_merge(list(s))) FROM daily s GROUP BY origin
""")
show(
    "Do the airports' delays differ, at equal distances?",
    """
    SELECT a, b, test.t2, test.p_value, test.method, test.status
    FROM (
        SELECT x.origin AS a, y.origin AS b,
            mvn_hotelling_two_sample(x, y, covariates := 'distance') AS test
        FROM airports x JOIN airports y ON x.origin < y.origin
    )
    ORDER BY a, b
    """,
)
show(
    "By how many minutes, against JFK?",
    """
    SELECT origin, variable, estimate, lower, upper, p_adjusted, status
    FROM (
        SELECT a.origin, unnest(mvn_differences(a, b, covariates := 'distance'), recursive := true)
        FROM airports a JOIN airports b ON b.origin = 'JFK' AND a.origin <> b.origin
    )
    ORDER BY origin, variable
    """,
)
show(
    "How much of a late start is still there on arrival?",
    """
    SELECT origin, estimate, lower, upper, r2
    FROM (SELECT origin, unnest(mvn_regress(s, 'arr_delay'), recursive := true) FROM airports s)
    WHERE term = 'dep_delay' ORDER BY origin
    """,
)

# Python opens the same table, and gives the distance back as a SQL expression.
fit = mvn.from_stats(con.table("airports"))
show(
    "The most unusual flights",
    f"""
    SELECT date, carrier, dest, dep_delay, arr_delay, {mvn.sql.mahalanobis_squared(fit)} AS d2
    FROM flights ORDER BY d2 DESC LIMIT 3
    """,
)
