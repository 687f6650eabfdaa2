"""`ServerQuestions`: what the planner asks the server about a part's expressions, and which one a refusal is about."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import TypeVar, cast

import attrs

from materializer.errors import Position
from materializer.language import tree
from materializer.language.sql import functions
from materializer.language.syntax import Opaque
from materializer.planning import opaque
from materializer.planning.catalog import Catalog, Evaluation, NotChecked, QueryRefused
from materializer.planning.findings import NOT_CHECKED, Finding, finding
from materializer.planning.joins import questions
from materializer.planning.joins.binding import Answers, BoundPart
from materializer.planning.joins.lowered import shape_of
from materializer.planning.lowering.expressions import computed
from materializer.planning.opaque import Computed
from materializer.planning.schema import Table
from materializer.planning.yql import Query, quote

T = TypeVar("T")

ServerAnswers = dict[object, object]
"""What a server has said about queries, by question. Kept between plannings, it makes a restart short."""

_PLACE_IN_OUR_QUERY = re.compile(r"(?:<main>)?:?\b\d+:\d+: (?:[Ee]rror: )?")
_YQL_SPELLINGS = {
    "lower": "Unicode::ToLower",
    "upper": "Unicode::ToUpper",
    "trim": "Unicode::Strip",
    "replace": "Unicode::ReplaceAll",
    "substr": "Unicode::Substring, which counts from 0",
    "substring": "Unicode::Substring for Utf8; both count from 0",
    "charlength": "Unicode::GetLength",
    "concat": "||",
    "ifnull": "COALESCE",
    "round": "Math::Round(x, -2) for two digits of a Double, or a CAST to a shorter Decimal",
    "floor": "Math::Floor",
    "ceil": "Math::Ceil",
    "power": "Math::Pow",
    "sqrt": "Math::Sqrt",
    "mod": "%",
    "left": "Unicode::Substring(text, 0, n)",
    "date": "CAST(value AS Date)",
    "year": "EXTRACT(YEAR FROM value)",
    **dict.fromkeys(("tojson", "tojsonb", "rowtojson"), "JSON_OBJECT('name': value, ...) or JSON_ARRAY(value, ...)"),
    **dict.fromkeys(("jsonobjectagg", "jsonbobjectagg"), "JSON_ARRAYAGG(JSON_OBJECT('name': name, 'value': value))"),
    "md5": "Digest::Md5Hex",
}


def not_checked(position: Position, what: str, why: NotChecked) -> Finding:
    return finding(NOT_CHECKED, position, f"not checked: {what}, because {why}")


def without_places(refusal: QueryRefused) -> str:
    """The server's words without their lines and columns, which are those of our query and not of the user's text."""
    return _PLACE_IN_OUR_QUERY.sub("", str(refusal))


@attrs.frozen
class ServerQuestions:
    """The asker for one planning. `tables` are those that the planner has seen, by path."""

    _catalog: Catalog
    _tables: Mapping[str, Table | None]
    _answers: ServerAnswers

    async def evaluate(self, query: Query) -> Evaluation:
        return await self._remembered(query, "evaluate", lambda: self._catalog.evaluate(query))

    async def compile(self, query: Query, destination: str | None) -> str:
        return await self._remembered(
            query, ("compile", destination), lambda: self._catalog.compile(query, destination)
        )

    async def _remembered(self, query: Query, manner: object, ask: Callable[[], Awaitable[T]]) -> T:
        """The server's answer, which is kept while the tables in its query keep their columns and indexes."""
        shapes = [
            (table.columns, table.indexes) for path, table in self._tables.items() if table and path in query.text
        ]
        question = (query.text, manner, *shapes)
        if question not in self._answers:
            self._answers[question] = await ask()
        return cast(T, self._answers[question])

    async def with_types(self, part: BoundPart, found: list[Finding]) -> BoundPart:
        """The part with what only the server knows of its expressions. Their problems are added to `found`."""
        if not any(part.part.opaques()):
            return part
        names = [name for name, each in part.outputs.items() if isinstance(each, Opaque)]
        values = [f"{part.raw_yql(name)} AS {quote(name)}" for name in names]
        position = part.part.position
        try:
            result = await self.evaluate(questions.types_query(part, values, filtered=True))
        except QueryRefused as refusal:
            whole = finding("query-refused", position, f"the server refuses this SELECT: {refusal}")
            found += await self._bad_expressions(part) or [whole]
            return part
        except NotChecked as why:
            found += await self._bad_expressions(part) or [not_checked(position, "this SELECT", why)]
            return part
        key_functions = frozenset([name for name in names if await self._is_key_function(part, name)])
        types = {column.name: column.type for column in result.columns}
        return attrs.evolve(part, answers=Answers(types, key_functions))

    async def with_constants(self, part: BoundPart, target: Table, found: list[Finding]) -> BoundPart:
        """The part with the values of its constants in the view's key."""
        columns = [column for column in target.key_columns if part.is_constant(column.name)]
        if not columns:
            return part
        try:
            result = await self.evaluate(questions.over_main_key(part, part.values_yql(columns), ()))
        except QueryRefused as refusal:
            found.append(finding("type-mismatch", part.part.position, f"a constant does not fit the key: {refusal}"))
            return part
        constants = dict(zip((column.name for column in columns), result.rows[0], strict=True))
        return attrs.evolve(part, answers=attrs.evolve(part.answers, constants=constants))

    async def _is_key_function(self, part: BoundPart, output: str) -> bool:
        if (query := questions.key_function_query(part, output)) is None:
            return False
        try:
            await self.compile(query, None)
        except QueryRefused:
            return False
        return True

    async def _bad_expressions(self, part: BoundPart) -> list[Finding]:
        """Tries each expression alone, so that a problem points at the one at fault."""
        found = []
        for expression, query in _trials(part):
            try:
                await self.evaluate(query)
            except QueryRefused as refusal:
                found.append(await self._refused(part, expression, refusal))
            except NotChecked as why:
                found.append(not_checked(expression.position, "this expression and the plan of its view", why))
                # Whatever the expression means, it cannot read a column that is not there.
                if not opaque.has_subquery(expression) and (advice := questions.misspelt_column(part, expression)):
                    found.append(finding("unknown-column", expression.position, advice.removeprefix(". ")))
        return found

    async def _refused(self, part: BoundPart, expression: Opaque, refusal: QueryRefused) -> Finding:
        """The problem of the innermost expression that the server refuses."""
        if not isinstance(expression, Computed):
            message = f"the server refuses this expression: {refusal}{questions.misspelt_column(part, expression)}"
            return finding("bad-expression", expression.position, message)
        for operand in (
            computed(each) for each in expression.tree.operands if each.operands or isinstance(each, tree.Call)
        ):
            try:
                await self.evaluate(_alone(part, f"{opaque.pasted(operand)} IS NULL"))
            except QueryRefused as inner:
                return await self._refused(part, operand, inner)
            except NotChecked:
                continue
        message = f"the server refuses this expression: {without_places(refusal)}"
        return finding("bad-expression", expression.position, message, _advice(expression.tree, message))


def _alone(part: BoundPart, value: str) -> Query:
    """The query for one value, with none of the part's conditions."""
    return questions.types_query(part, [f"{value} AS sys_value"], filtered=False)


def _trials(part: BoundPart) -> Iterator[tuple[Opaque, Query]]:
    for expression in part.outputs.values():
        if isinstance(expression, Opaque):
            yield expression, _alone(part, opaque.pasted(expression))
    conditions = list(shape_of(part.part).all_conditions())
    if isinstance(where := part.part.where, Computed):
        conditions += map(computed, tree.conjuncts(where.tree))
    elif where:
        yield where, questions.types_query(part, [], filtered=True)
    for condition in conditions:
        yield condition, _alone(part, f"IF({opaque.pasted(condition)}, 1, 0)")


def _advice(node: tree.Expression, refusal: str) -> str | None:
    if "Decimal" in refusal and not isinstance(node, tree.Cast):
        return (
            "YQL computes only with Decimals of one type, and a literal such as 0.5 is a Double unless it stands beside"
            " one that can hold it. CAST the other operands to that type, such as Decimal(22, 9)"
        )
    if isinstance(node, tree.Call) and (spelling := _YQL_SPELLINGS.get(functions.normal_name(node))):
        return f"functions are YQL's: use {spelling}"
    if isinstance(node, tree.Operation | tree.Case):
        return "types are YQL's, which converts few by itself: CAST one side"
    return None
