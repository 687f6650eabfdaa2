"""Builds syntax nodes as the parser reduces rules. Each method is named after a rule or alias in grammar.lark."""

from typing import Any, NamedTuple

import attrs
from lark import Token, Transformer, v_args

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import types
from materializer.localdb.values.types import Type
from materializer.localdb.yql import lexer
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.builder_schema import SchemaRules
from materializer.localdb.yql.syntax import Expression, Operation

_NULL = s.Literal(None, types.NULL)
_OPERATOR_SYNONYMS = {"==": "=", "<>": "!="}
_JSON_OUTCOMES = {
    "NULL": _NULL,
    "UNKNOWN": _NULL,
    "TRUE": s.Literal(True, types.BOOL),
    "FALSE": s.Literal(False, types.BOOL),
    "ERROR": None,
}


class _Arguments(NamedTuple):
    """What stands between the parentheses of a call."""

    values: tuple[Expression, ...]
    distinct: bool = False
    star: bool = False


class _Enclosed(NamedTuple):
    """A part of a UNION in parentheses, which keeps its own ORDER BY and LIMIT."""

    query: s.Query


def _negated(negate: object, test: Expression) -> Expression:
    return Operation("NOT", (test,)) if negate else test


@v_args(inline=True)
class _ExpressionRules(Transformer[Token, Any]):
    """The grammar's rules for expressions and types."""

    def literal(self, token: Token) -> Expression:
        if token.type == "INTEGER":
            return lexer.integer_literal(token)
        if token.type == "REAL":
            return lexer.real_literal(token)
        content, kind = lexer.string_literal(token)
        literal = s.Literal(content, types.STRING)
        return literal if kind == "String" else s.Call(kind, (literal,))

    def null(self) -> Expression:
        return _NULL

    def true(self) -> Expression:
        return s.Literal(True, types.BOOL)

    def false(self) -> Expression:
        return s.Literal(False, types.BOOL)

    def name(self, name: Token) -> Expression:
        return s.Name(str(name))

    def module_function(self, module: Token, name: Token) -> Expression:
        return s.Name(f"{module}::{name}")

    def variable(self, name: Token) -> Expression:
        return s.Variable(str(name))

    def member(self, target: Expression, name: Token) -> Expression:
        return s.Member(target, str(name))

    def subscript(self, target: Expression, index: Expression) -> Expression:
        return Operation("[]", (target, index))

    def arguments(self, quantifier: str | None, *values: Expression) -> _Arguments:
        return _Arguments(values, distinct=quantifier == "DISTINCT")

    def star_argument(self) -> _Arguments:
        return _Arguments((), star=True)

    def call(self, name: str, arguments: _Arguments) -> Expression:
        return s.Call(str(name), *arguments)

    def apply(self, function: Expression, arguments: _Arguments) -> Expression:
        if isinstance(function, s.Name):
            return s.Call(function.name, *arguments)
        return s.Apply(function, arguments.values)

    def labelled(self, value: Expression, name: Token) -> Expression:
        return s.Labelled(value, str(name))

    def assignment(self, name: Token, value: Expression) -> Expression:
        return s.Labelled(value, str(name))

    def any_of(self, *operands: Expression) -> Expression:
        return Operation("OR", operands)

    def all_of(self, *operands: Expression) -> Expression:
        return Operation("AND", operands)

    def concatenate(self, *operands: Expression) -> Expression:
        return Operation("||", operands)

    def binary(self, left: Expression, operator: str, right: Expression) -> Expression:
        if operator == "IS DISTINCT FROM":
            return _negated(True, Operation("IS NOT DISTINCT FROM", (left, right)))
        return Operation(_OPERATOR_SYNONYMS.get(operator, operator), (left, right))

    def prefixed(self, operator: str, operand: Expression) -> Expression:
        if operator == "-" and isinstance(operand, s.Literal) and operand.value and operand.type.kind in types.NUMBERS:
            if operand.value == 2**63 and operand.type == types.UINT64:
                return s.Literal(-operand.value, types.INT64)
            if not operand.type.kind.startswith("Uint"):
                return s.Literal(-operand.value, operand.type)
        return Operation(operator, (operand,))

    def null_check(self, operand: Expression, test: str) -> Expression:
        return Operation("IS NOT NULL" if "NOT" in test else "IS NULL", (operand,))

    def match(
        self, text: Expression, negate: str | None, operator: str, pattern: Expression, escape: Expression | None
    ) -> Expression:
        return _negated(negate, Operation(operator, (text, pattern, escape) if escape else (text, pattern)))

    def membership(self, value: Expression, negate: str | None, collection: Expression) -> Expression:
        return _negated(negate, Operation("IN", (value, collection)))

    def between(self, value: Expression, negate: str | None, low: Expression, high: Expression) -> Expression:
        return _negated(negate, Operation("AND", (Operation(">=", (value, low)), Operation("<=", (value, high)))))

    def coalesce(self, *operands: Expression) -> Expression:
        return s.Call("COALESCE", operands)

    def subquery(self, query: s.Query) -> Expression:
        return s.Subquery(query)

    def exists(self, query: s.Query) -> Expression:
        return Operation("EXISTS", (s.Subquery(query),))

    def grouped(self, inner: Expression) -> Expression:
        if isinstance(inner, Operation) and inner.operator == "()":
            return s.EnclosedTuple("()", inner.operands)
        return inner

    def tuple_literal(self, *items: Expression) -> Expression:
        return Operation("()", items)

    def list_literal(self, *items: Expression) -> Expression:
        return s.Call("AsList", items)

    def struct_literal(self, *members: Expression) -> Expression:
        return s.Call("AsStruct", members)

    def function(self, head: Expression, *body: Any) -> Expression:
        parameters = head.operands if isinstance(head, Operation) and head.operator == "()" else (head,)
        if any(isinstance(parameter, s.Call) and parameter.function == "OptionalType" for parameter in parameters):
            raise unsupported("optional arguments of a lambda")
        names = tuple(parameter.name for parameter in parameters if isinstance(parameter, s.Variable))
        if len(names) != len(parameters):
            raise invalid("A lambda's arguments must be named like $x")
        return s.Lambda(names, body[:-1], body[-1])

    def cast(self, value: Expression, target: Type) -> Expression:
        return s.Cast(value, target)

    def bitcast(self, value: Expression, target: Type) -> Expression:
        return s.Cast(value, target, bitwise=True)

    def type_name(self, name: Token, *items: Any) -> Expression:
        return s.TypeName(self.container_type(name, *items))

    def optional_mark(self, item: Expression) -> Expression:
        return s.Call("OptionalType", (item,))

    def case(self, subject: Expression | None, *branches: Any) -> Expression:
        if branches[-1] is None:
            raise invalid("ELSE is required")
        operands: list[Expression] = []
        for test, value in branches[:-1]:
            operands += [Operation("=", (subject, test)) if subject else test, value]
        return Operation("CASE", (*operands, branches[-1]))

    def json_query(
        self, function: str, document: Expression, path: Token, returning: Type | None, *handlers: tuple[Any, str]
    ) -> Expression:
        chosen = {event: _JSON_OUTCOMES[way] if isinstance(way, str) else way for way, event in handlers}
        on_error = chosen.get("ERROR", _JSON_OUTCOMES["FALSE" if function == "JSON_EXISTS" else "NULL"])
        text = lexer.string_literal(path)[0].decode(errors="replace")
        return s.JsonQuery(function, document, text, returning, chosen.get("EMPTY", _NULL), on_error)

    def simple_type(self, name: Token) -> Type:
        return types.primitive(name)

    def optional_type(self, item: Type) -> Type:
        return types.optional_of(item)

    def decimal_type(self, name: Token, precision: Token, scale: Token) -> Type:
        if name.lower() != "decimal":
            raise invalid(f"Type {name} takes no parameters")
        return types.decimal(lexer.integer_literal(precision).value, lexer.integer_literal(scale).value)

    def container_type(self, name: Token, *items: Any) -> Type:
        kind = name.lower()
        named = [isinstance(item, tuple) for item in items]
        if kind == "struct" and all(named):
            return types.struct_of(
                (lexer.string_literal(key)[0].decode(errors="replace") if key.type == "STRING" else str(key), item)
                for key, item in items
            )
        if kind == "tuple" and not any(named):
            return types.tuple_of(items)
        if kind in ("list", "optional") and named == [False]:
            return types.list_of(items[0]) if kind == "list" else types.optional_of(items[0])
        raise invalid(f"Invalid type: {name}<...>")


@v_args(inline=True)
class TreeBuilder(_ExpressionRules, SchemaRules):
    """All the grammar's rules. Its own are those for queries and writes."""

    def start(self, *statements: s.Statement | None) -> list[s.Statement]:
        return [statement for statement in statements if statement is not None]

    def many(self, *items: Any) -> tuple[Any, ...]:
        return items

    def words(self, *words: Token) -> str:
        return " ".join(words)

    def name_list(self, *names: Token) -> tuple[str, ...]:
        return tuple(map(str, names))

    def declare(self, name: Token, declared: Type) -> s.Statement:
        return s.Declare(str(name), declared)

    def pragma(self, *parts: Any) -> s.Statement:
        return s.Pragma(".".join(parts[:-1]), parts[-1])

    def binding(self, name: Token, value: Expression) -> s.Statement:
        return s.Binding(str(name), value)

    def query_binding(self, name: Token, query: s.Query) -> s.Statement:
        return s.Binding(str(name), s.Subquery(query))

    def read(self, query: s.Query) -> s.Statement:
        return s.Read(query)

    def delete_verb(self) -> str:
        return "DELETE"

    def write(self, verb: str, table: Any, columns: Any, rows: Any, returning: Any) -> s.Statement:
        return s.Write(verb, table, columns, rows, returning or ())

    def write_where(self, verb: str, table: Any, assignments: Any, where: Any, returning: Any) -> s.Statement:
        return s.WriteWhere(verb, table, assignments, where, returning or ())

    def values(self, *rows: tuple[Expression, ...]) -> s.Values:
        return s.Values(rows)

    def table(self, path: Token, view: Token | None = None) -> s.TableSource:
        return s.TableSource(str(path), None if view is None else str(view))

    def table_by_key(self, path: Token) -> s.TableSource:
        return s.TableSource(str(path), "")

    def source(self, origin: Any, alias: tuple[Token, tuple[str, ...] | None] | None) -> s.Source:
        return s.Source(origin, str(alias[0]), alias[1]) if alias else s.Source(origin)

    def join(self, kind: str, source: s.Source, on: Expression | None = None) -> s.Join:
        return s.Join(kind.removesuffix(" OUTER") or "INNER", source, on)

    def join_using(self, kind: str, source: s.Source, columns: tuple[str, ...]) -> s.Join:
        return attrs.evolve(self.join(kind, source), using=columns)

    def comma_join(self, source: s.Source) -> s.Join:
        raise unsupported("a comma between sources; write CROSS JOIN")

    def star(self, source: Expression | None = None) -> s.Star:
        if source is not None and not isinstance(source, s.Name):
            raise unsupported(".* after an expression")
        return s.Star(source.name if source else None)

    def sort_key(self, value: Expression, direction: str | None) -> s.SortKey:
        return s.SortKey(value, direction == "DESC")

    def offset_first(self, offset: Expression, limit: Expression) -> tuple[Expression, Expression]:
        return limit, offset

    def select(self, selection: Any, filtering: Any, arranging: Any) -> s.Select:
        quantifier, items, without, sources = selection
        where, group_by, having = filtering
        order_by, window = arranging
        limit, offset = window or (None, None)
        return s.Select(
            items,
            distinct=quantifier == "DISTINCT",
            without=without or (),
            source=sources[0] if sources else None,
            joins=sources[1:] if sources else (),
            where=where,
            group_by=group_by or (),
            having=having,
            order_by=order_by or (),
            limit=limit,
            offset=offset,
        )

    def enclosed(self, query: s.Query) -> _Enclosed:
        return _Enclosed(query)

    def union(self, *children: Any) -> s.Query:
        parts = list(children[::2])
        operators = children[1::2]
        if any(isinstance(part, s.Select) and (part.order_by or part.limit) for part in parts[:-1]):
            raise invalid("ORDER BY and LIMIT within UNION are only allowed after the last subquery")
        # An ORDER BY or LIMIT after the last bare SELECT belongs to the whole union.
        last = parts[-1] if isinstance(parts[-1], s.Select) and (parts[-1].order_by or parts[-1].limit) else None
        if last:
            parts[-1] = attrs.evolve(last, order_by=(), limit=None, offset=None)
        first, *others = (part.query if isinstance(part, _Enclosed) else part for part in parts)
        union = s.Union((first,), distinct=operators[0] != "UNION ALL")
        for operator, part in zip(operators, others, strict=True):
            distinct = operator != "UNION ALL"
            union = s.Union((*union.parts, part) if distinct == union.distinct else (union, part), distinct)
        if last is None:
            return union
        return s.Select(
            (s.Star(keeps_order=True),),
            source=s.Source(union),
            order_by=last.order_by,
            limit=last.limit,
            offset=last.offset,
        )
