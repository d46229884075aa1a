"""From a raw table to p-values without leaving SQL, and the faster route through a relation."""

import duckdb

import polars_mvn as mvn

con = duckdb.connect()
con.execute("CREATE TABLE flights AS FROM 'data/flights.parquet'")
mvn.sql.register(con)

con.execute("""
    CREATE TABLE s AS
    FROM mvn_stats('flights', ['dep_delay', 'arr_delay'], group_by := ['origin'])
""")
print(
    con.sql("""
        SELECT a.origin AS a, b.origin AS b, mvn_hotelling_two_sample(a, b, 'separate').p_value AS p
        FROM s a JOIN s b ON a.origin < b.origin ORDER BY p
    """)
)

fit = mvn.fit(con.table("flights"), ["dep_delay", "arr_delay", "air_time"], group_by="origin")
print(
    con.sql(f"""
        SELECT carrier, dest, dep_delay, arr_delay, {mvn.sql.mahalanobis_squared(fit)} AS d2
        FROM flights ORDER BY d2 DESC LIMIT 3
    """)
)
