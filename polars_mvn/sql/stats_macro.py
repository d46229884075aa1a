"""The table macro `mvn_stats`: SQL that writes a query from names, and runs it.

Each helper here returns SQL whose value is a piece of that query's text. Users' names enter it
only through `_name`, which quotes an identifier, and `_quoted`, which makes a string of them.
"""

from polars_mvn.state.frames import SUFFIX
from polars_mvn.state.stats_frame import FIELDS, FORMAT_VERSION

EPSILON, EPSILON_FLOAT = 2.0**-52, 2.0**-23
# The third moment comes from x², whose rounding swamps it this many deviations from zero.
MAX_OFFSET = 1e5
REFUSALS = {
    "source IS NULL": "the first argument must be the name of a table or view.",
    "coalesce(len(names), 0) = 0 OR len(list_distinct(names)) < len(names)": (
        "pass a list of at least one column, each named once, as in ['x', 'y']."
    ),
    "len(list_distinct(keys)) < len(keys)": (
        "group_by must be a list of columns, each named once, as in ['site']."
    ),
    "coalesce(missing NOT IN ('auto', 'drop'), true)": "missing must be 'auto' or 'drop'.",
}


def macro(*, temporary: bool = False) -> str:
    """The statement that creates `mvn_stats`. It is plain SQL, for the DuckDB shell too.

    >>> mvn.sql.macro().startswith("CREATE OR REPLACE MACRO mvn_stats(source, measured, group_by")
    True
    """
    size = "len(names)"
    # DuckDB's time to plan grows with the number of aggregates, so it gets one triangle of
    # them, and the fields are built from those lists.
    summaries = _text(
        "count(ok) AS n, count(*) AS total, ",
        _list(_text("avg(x", "i", ")")),
        " AS m, ",
        _list(_list(_text("covar_pop(x", "j", ", x", "i", ")"), "j", "i")),
        " AS c, ",
        _list(_text("covar_pop(x", "i", ", x", "i", " * x", "i", ")")),
        " AS cubes, ",
        _list(_text("count(lost", "i", ")")),
        " AS lost_n, ",
        _list(_text("avg(lost", "i", ")")),
        " AS lost_m, ",
        _list(_text("covar_pop(lost", "i", ", lost", "i", ")")),
        " AS lost_c, ",
        _list(_text("typeof(min(raw", "i", "))")),
        " AS kinds",
    )
    # Beside the source's own rounding, DuckDB's running mean leaves an error in the scatter
    # that grows with the mean's size.
    noise = (
        f"g.n * (pow(CASE g.kinds[i] WHEN 'FLOAT' THEN {EPSILON_FLOAT / 2!r} "
        f"ELSE {16 * EPSILON!r} END, 2) * (pow(g.m[i], 2) + greatest(g.c[i][i], 0)) "
        f"+ {EPSILON!r} * abs(g.m[i]) * sqrt(greatest(g.c[i][i], 0)))"
    )
    indices = _text("list_transform(range(1, ", size, " + 1), lambda ")
    third = (
        f"CASE WHEN g.c[i][i] = 0 THEN 0 WHEN abs(g.m[i]) < {MAX_OFFSET!r} * sqrt(abs(g.c[i][i])) "
        "THEN g.n * (g.cubes[i] - 2 * g.m[i] * g.c[i][i]) ELSE 'NaN'::DOUBLE END"
    )
    lost = ("g.lost_n[i]", "g.lost_m[i]", "0", "g.lost_n[i] * g.lost_c[i]")
    dropped = " || ', ' || ".join(_text("", indices, f"i: coalesce({x}, 0)::DOUBLE)") for x in lost)
    # Version 1's columns come first, so that its tables need only gain the last two.
    fields = {
        "n": _text("g.n"),
        "n_dropped": _text("g.total - g.n"),
        "columns": _list(_quoted("names[i]")),
        "mean": _text("CASE WHEN g.n > 0 THEN g.m END"),
        "scatter": _text(
            "", indices, "i: ", indices, "j: coalesce(g.n * g.c[greatest(i, j)][least(i, j)], 0)))"
        ),
        "noise": _text("CASE WHEN g.n > 0 THEN ", indices, f"i: {noise}) END"),
        "format_version": _text(str(FORMAT_VERSION)),
        "third_moment": _text("CASE WHEN g.n > 0 THEN ", indices, f"i: {third}) END"),
        "dropped_moments": _text(
            "CASE WHEN ", "(missing = 'auto')", " AND g.total > g.n THEN [", dropped, "] END"
        ),
    }
    selected = [
        _text(", " * (name != "n"), value, ' AS "', _field(name), '"')
        for name, value in fields.items()
    ]
    # A key named like a field that is absent must not pass for it.
    selected += [
        f"CASE WHEN {_field(name)} = '{name}' THEN '' ELSE ', NULL AS ' || {_field(name)} END"
        for name in FIELDS
        if name not in fields
    ]
    places = [f"coalesce({_name(f'{x}::VARCHAR')} || '.', '')" for x in ("database", "schema")]
    # DuckDB's own error for a wrong column names the table by its alias.
    source = _name("source")
    table = " || ".join([*places, source])
    value = _text("", source, ".", _name("names[i]"))
    refusal = _quoted(
        _text("mvn_stats: the column ", _name("names[i]"), " is not numeric. It has the ")
    )
    number = _text(
        "coalesce(TRY_CAST(", value, " AS DOUBLE), CASE WHEN ", value, " IS NOT NULL THEN error(",
        refusal, " || typeof(", value, ") || ' value ' || left(", value, "::VARCHAR, 40)) END)",
    )  # fmt: skip
    keys = _each(_text("k", "i"), last="len(keys)")
    grouping = f"CASE WHEN len(keys) > 0 THEN 'GROUP BY ' || {keys} ELSE '' END"
    query = _text(
        "SELECT ", _keys(_text("g.k", "i", " AS ", _name("keys[i]"), ", ")),
        "", " ||\n".join(selected),
        " FROM (SELECT ", _keys(_text("k", "i", ", ")), "", summaries,
        " FROM (SELECT *, ",
        _each(_text("CASE WHEN ok THEN v", "i", " END AS x", "i")),
        ", ", _each(_text(
            "CASE WHEN ok IS NULL THEN nullif(v", "i", ", 'NaN'::DOUBLE) END AS lost", "i"
        )),
        " FROM (SELECT *, CASE WHEN ", _each(_text("NOT isnan(v", "i", ")"), " AND "),
        " THEN true END AS ok FROM (SELECT ",
        _keys(_text("", source, ".", _name("keys[i]"), " AS k", "i", ", ")),
        "", _each(_text("", value, " AS raw", "i", ", ", number, " AS v", "i")),
        " FROM ", table, " AS ", source, "))) ", grouping, ") AS g",
    )  # fmt: skip
    checks = "".join(
        f"WHEN {wrong} THEN error({_literal(f'mvn_stats: {fix}')})\n"
        for wrong, fix in REFUSALS.items()
    )
    text = _with_list("names", "measured", f"CASE {checks}ELSE {query} END")
    return (
        f"CREATE OR REPLACE {'TEMPORARY ' * temporary}MACRO mvn_stats(source, measured, "
        "group_by := []::VARCHAR[], schema := NULL, database := NULL, missing := 'auto')\n"
        f"AS TABLE FROM query({_with_list('keys', 'group_by', text)});"
    )


def _with_list(variable: str, argument: str, body: str) -> str:
    """`body`, in which `variable` is the list of names in `argument`: one name, or a list."""
    listed = (
        f"CASE WHEN typeof({argument}) = 'VARCHAR' THEN [{argument}::VARCHAR] "
        f"ELSE coalesce(TRY_CAST({argument} AS VARCHAR[]), CASE WHEN {argument} IS NOT NULL "
        "THEN [NULL] ELSE [] END) END"
    )
    return f"list_transform([{listed}], lambda {variable}: {body})[1]"


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _text(*parts: str) -> str:
    """Join fixed text, at the even positions, with the values of SQL at the odd ones."""
    return " || ".join(part if i % 2 else _literal(part) for i, part in enumerate(parts) if part)


def _quoted(value: str) -> str:
    return f"'''' || replace({value}, '''', '''''') || ''''"


def _name(value: str) -> str:
    return f"""'"' || replace({value}, '"', '""') || '"'"""


def _each(item: str, separator: str = ", ", index: str = "i", last: str = "len(names)") -> str:
    items = f"list_transform(range(1, {last} + 1), lambda {index}: {item})"
    return f"coalesce(list_aggregate({items}, 'string_agg', '{separator}'), '')"


def _keys(item: str) -> str:
    return _each(item, "", last="len(keys)")


def _list(item: str, index: str = "i", last: str = "len(names)") -> str:
    return _text("[", _each(item, index=index, last=last), "]")


def _field(name: str) -> str:
    """As `free_name`: one suffix more than the most that a key has on this name."""
    clashes = f"list_filter(keys, lambda k: regexp_full_match(lower(k), '{name}({SUFFIX})*'))"
    return (
        f"coalesce(list_max(list_transform({clashes}, lambda k: lower(k))) || '{SUFFIX}', '{name}')"
    )
