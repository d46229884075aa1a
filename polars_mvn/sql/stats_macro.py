"""The table macro `mvn_stats`: SQL that writes a query from names, and runs it.

Each helper here returns SQL whose value is a piece of that query's text. Users' names enter it
only through `_name`, which quotes an identifier, and through the list literal of `columns`.
"""

from polars_mvn.state.frames import SUFFIX
from polars_mvn.state.stored import FIELDS, FORMAT_VERSION

EPSILON, EPSILON_FLOAT = 2.0**-52, 2.0**-23
# The third moment comes from x², whose rounding swamps it this many deviations from zero.
MAX_OFFSET = 1e5


def macro(*, temporary: bool = False) -> str:
    """The statement that creates `mvn_stats`. It is plain SQL, for the DuckDB shell too.

    >>> mvn.sql.macro().splitlines()[0]
    'CREATE OR REPLACE MACRO mvn_stats(source, measured, group_by := []::VARCHAR[], schema := NULL)'
    """
    size = "len(measured)"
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
    fields = {
        "n": _text("g.n"),
        "n_dropped": _text("g.total - g.n"),
        "columns": _list("'''' || replace(measured[i], '''', '''''') || ''''"),
        "mean": _text("CASE WHEN g.n > 0 THEN g.m END"),
        "scatter": _text(
            "", indices, "i: ", indices, "j: coalesce(g.n * g.c[greatest(i, j)][least(i, j)], 0)))"
        ),
        "third_moment": _text("CASE WHEN g.n > 0 THEN ", indices, f"i: {third}) END"),
        "dropped_moments": _text("CASE WHEN g.total > g.n THEN [", dropped, "] END"),
        "noise": _text("CASE WHEN g.n > 0 THEN ", indices, f"i: {noise}) END"),
        "format_version": _text(str(FORMAT_VERSION)),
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
    table = f"coalesce({_name('schema::VARCHAR')} || '.', '') || {_name('source')}"
    keys = _each(_text("k", "i"), last="len(group_by)")
    grouping = f"CASE WHEN len(group_by) > 0 THEN 'GROUP BY ' || {keys} ELSE '' END"
    query = _text(
        "SELECT ", _keys(_text("g.k", "i", " AS ", _name("group_by[i]"), ", ")),
        "", " ||\n".join(selected),
        " FROM (SELECT ", _keys(_text("k", "i", ", ")), "", summaries,
        " FROM (SELECT *, ",
        _each(_text("CASE WHEN ok THEN raw", "i", "::DOUBLE END AS x", "i")),
        ", ", _each(_text(
            "CASE WHEN ok IS NULL THEN nullif(raw", "i", "::DOUBLE, 'NaN'::DOUBLE) END AS lost", "i"
        )),
        " FROM (SELECT *, CASE WHEN ", _each(_text("NOT isnan(raw", "i", "::DOUBLE)"), " AND "),
        " THEN true END AS ok FROM (SELECT ",
        _keys(_text("t.", _name("group_by[i]"), " AS k", "i", ", ")),
        "", _each(_text("t.", _name("measured[i]"), " AS raw", "i")),
        " FROM ", table, " AS t))) ", grouping, ") AS g",
    )  # fmt: skip
    return (
        f"CREATE OR REPLACE {'TEMPORARY ' * temporary}MACRO "
        f"mvn_stats(source, measured, group_by := []::VARCHAR[], schema := NULL)\n"
        f"AS TABLE FROM query(CASE WHEN len(measured) > 0 THEN\n{query}\n"
        "ELSE error('mvn_stats needs a list of at least one column.') END);"
    )


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _text(*parts: str) -> str:
    """Join fixed text, at the even positions, with the values of SQL at the odd ones."""
    return " || ".join(part if i % 2 else _literal(part) for i, part in enumerate(parts) if part)


def _name(value: str) -> str:
    return f"""'"' || replace({value}, '"', '""') || '"'"""


def _each(item: str, separator: str = ", ", index: str = "i", last: str = "len(measured)") -> str:
    items = f"list_transform(range(1, {last} + 1), lambda {index}: {item})"
    return f"coalesce(list_aggregate({items}, 'string_agg', '{separator}'), '')"


def _keys(item: str) -> str:
    return _each(item, "", last="len(group_by)")


def _list(item: str, index: str = "i", last: str = "len(measured)") -> str:
    return _text("[", _each(item, index=index, last=last), "]")


def _field(name: str) -> str:
    """As `free_name`: one suffix more than the most that a key has on this name."""
    clashes = f"list_filter(group_by, lambda k: regexp_full_match(lower(k), '{name}({SUFFIX})*'))"
    return (
        f"coalesce(list_max(list_transform({clashes}, lambda k: lower(k))) || '{SUFFIX}', '{name}')"
    )
