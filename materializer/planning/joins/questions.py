"""Queries that ask the server what only it knows about opaque expressions. None of them reads a row."""

from collections.abc import Iterable

from materializer.language import yql_tokens
from materializer.language.syntax import Opaque
from materializer.planning import opaque
from materializer.planning.access import KeyedQuery, select
from materializer.planning.findings import suggestion
from materializer.planning.joins.binding import BoundPart
from materializer.planning.yql import Query, RowList, quote


def types_query(part: BoundPart, outputs: Iterable[str], *, filtered: bool) -> Query:
    """Run with empty lists, its result has the types of these named values, after one constant column."""
    substitutes: dict[str, str] = {}
    parameters: dict[str, RowList] = {}
    for number, (alias, join) in enumerate(part.joins.items()):
        # Before its index is there, YDB would read a joined table whole, even for no key.
        used = part.used_columns(alias).union(join.table.key)
        substitutes[alias] = f"AS_TABLE($table{number}) AS {quote(alias)}"
        parameters[f"table{number}"] = tuple(column for column in join.table.columns if column.name in used)
    values = ["1 AS sys_one", *outputs]
    main = part.main.table
    query = KeyedQuery(
        [column.type for column in main.key_columns],
        lambda nulls: part.select(values, main.key, nulls, filtered=filtered, substitutes=substitutes) + ";",
    ).plain
    return Query(query.body, {**query.parameters, **parameters})


def over_main_key(part: BoundPart, values: Iterable[str], columns: tuple[str, ...]) -> Query:
    """`values` computed from `$keys`, which holds these columns of the main table, with no table read."""
    if not columns:
        return Query(f"SELECT {', '.join(values)};")
    source = f"AS_TABLE($keys) AS {quote(part.main.source.alias)}"
    return Query(select(values, [source]) + ";", {"keys": part.main.table.select(columns)})


def misspelt_column(part: BoundPart, expression: Opaque) -> str:
    """A sentence about the first `alias.name` in the text that is no column, or nothing."""
    words = [token.strip("`") for token in yql_tokens(expression.text)]
    for alias, dot, name in zip(words, words[1:], words[2:], strict=False):
        if dot == "." and (join := part.joins.get(alias)) and not join.table.column(name):
            similar = suggestion(name, (column.name for column in join.table.columns))
            return f". Table {join.table.path} has no column {name}.{similar}"
    return ""


def key_function_query(part: BoundPart, name: str) -> Query | None:
    """A query that compiles only if this output is a function of the main key; None if it plainly is not."""
    expression = part.outputs[name]
    if not isinstance(expression, Opaque):
        return None
    if opaque.is_volatile(expression) or opaque.has_subquery(expression) or opaque.has_window(expression):
        return None
    return over_main_key(part, [f"{part.raw_yql(name)} AS sys_value"], part.key_columns_read(expression))
