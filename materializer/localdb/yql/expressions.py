"""Checks the types of expressions and turns them into code."""

from collections.abc import Sequence
from typing import Any

from materializer.localdb.status import Status, YdbError, invalid, unsupported
from materializer.localdb.values import types
from materializer.localdb.values.types import BOOL, Type
from materializer.localdb.yql import arithmetic, casts, coercion, comparison, patterns
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.aggregates import is_aggregate
from materializer.localdb.yql.code import Code, call, column, element, emit, evaluator, literal, mapper, pack, strict
from materializer.localdb.yql.context import Context, Named, Scope
from materializer.localdb.yql.execution import Execution, Relation
from materializer.localdb.yql.functions import core, json_queries, library, yson_module
from materializer.localdb.yql.functions.registry import Argument, Function, normalized


def compile_expression(node: s.Expression, context: Context) -> Code:
    match node:
        case s.Literal(value, of):
            return literal(value, of)
        case s.Name(name):
            return context.scope.column(name)
        case s.Variable(name):
            meaning = context.names.get(name) or context.compilation.parameter(name)
            return compile_expression(meaning.node, meaning.context) if isinstance(meaning, Named) else meaning
        case s.Member(s.Name(source), name) if context.scope.has_source(source):
            return context.scope.column(name, source)
        case s.Member(target, name):
            return _member(compile_expression(target, context), name)
        case s.Cast(value, target, bitwise):
            return (casts.bitcast if bitwise else casts.cast)(compile_expression(value, context), target)
        case s.Operation():
            return _operation(node, context)
        case s.Call():
            return _call(node, context)
        case s.Apply(target, arguments):
            function = _argument(target, context)
            if not isinstance(function, Function):
                raise invalid("Only a lambda or a callable can be called")
            return function(*(compile_expression(argument, context) for argument in arguments))
        case s.Subquery(query):
            return _scalar(context.plan(query))
        case s.JsonQuery(_, document, _, _, on_empty, on_error):
            fallbacks = (compile_expression(way, context) if way else None for way in (on_empty, on_error))
            return json_queries.query(node, compile_expression(document, context), *fallbacks)
        case s.TypeName(of):
            raise unsupported(f"the type {of} as a value")
    raise invalid("A lambda or a named argument is not allowed here")


def compile_type(node: s.Expression, context: Context) -> Type:
    """An argument that names a type."""
    resolved = context.resolve(node)
    match resolved.node:
        case s.TypeName(of):
            return of
        case s.Name(name):
            return types.primitive(name)
        case s.Call(name, arguments):
            match normalized(name), arguments:
                case "decimal", (s.Literal(int(precision)), s.Literal(int(scale))):
                    return types.decimal(precision, scale)
                case "optionaltype", (item,):
                    return types.optional_of(compile_type(item, resolved.context))
                case "listtype", (item,):
                    return types.list_of(compile_type(item, resolved.context))
                case "typeof", (value,):
                    return compile_expression(value, resolved.context).type
    raise invalid(f"Expected a type, but got a value of the type {compile_expression(node, context).type}")


def compile_condition(node: s.Expression, context: Context) -> Code:
    return coercion.condition(compile_expression(node, context))


def constant_value(node: s.Expression, context: Context, of: Type) -> Any:
    """The value of an expression that DDL or a table's name needs before anything runs."""
    code = coercion.convert(compile_expression(node, context), of)
    if "x." in code.source:
        raise YdbError(Status.UNSUPPORTED, "A value that is known only at run time cannot be used here")
    return evaluator(code)(None)


def once(code: Code) -> Code:
    return code if code.uses_row else emit("x.once({})", code.type, evaluator(code))


def _member(target: Code, name: str) -> Code:
    if target.type.kind in yson_module.DOCUMENT_KINDS:
        return yson_module.member(target, literal(name.encode(), types.STRING))
    if target.type.kind == "Struct" and name in target.type.names:
        return element(target, target.type.names.index(name))
    if target.type.kind == "Tuple" and name.isdigit() and int(name) < len(target.type.items):
        return element(target, int(name))
    raise invalid(f"Member not found: {name} in {target.type}")


def _subscript(target: Code, index: Code) -> Code:
    if target.type.kind in yson_module.DOCUMENT_KINDS:
        return yson_module.member(target, index)
    if target.type.kind == "List" and index.type.kind in types.INTEGERS:
        return call(
            lambda items, at: items[at] if 0 <= at < len(items) else None, target.type.items[0].optional, target, index
        )
    if index.is_literal and target.type.kind in ("Struct", "Tuple"):
        return _member(target, index.value.decode() if isinstance(index.value, bytes) else str(index.value))
    raise invalid(f"Cannot index {target.type} with {index.type}")


def _operation(node: s.Operation, context: Context) -> Code:
    symbol = node.operator
    if symbol == "IN":
        value = compile_expression(node.operands[0], context)
        return _membership(value, compile_collection(node.operands[1], context, value.type), context)
    if symbol == "EXISTS" and isinstance(subquery := node.operands[0], s.Subquery):
        return emit("bool(x.once({}))", BOOL, context.plan(subquery.query).rows)
    operands = [compile_expression(operand, context) for operand in node.operands]
    match symbol:
        case "AND" | "OR":
            return comparison.connective(symbol, operands)
        case "NOT":
            return strict("not {}", BOOL, coercion.condition(operands[0]))
        case "XOR":
            return strict("{} != {}", BOOL, *map(coercion.condition, operands))
        case "=" | "!=" | "<" | "<=" | ">" | ">=":
            return comparison.compare(symbol, *operands)
        case "IS NOT DISTINCT FROM":
            return comparison.not_distinct(*operands)
        case "IS NULL" | "IS NOT NULL":
            return emit("{} is None" if symbol == "IS NULL" else "{} is not None", BOOL, operands[0])
        case "LIKE" | "ILIKE" | "REGEXP" | "RLIKE" | "MATCH":
            return patterns.match(symbol, *operands)
        case "||":
            return arithmetic.concatenate(operands)
        case "CASE":
            return core.choose(operands[:-1:2], [*operands[1::2], operands[-1]])
        case "()":
            return pack(operands)
        case "[]":
            return _subscript(*operands)
    return arithmetic.unary(symbol, *operands) if len(operands) == 1 else arithmetic.binary(symbol, *operands)


def compile_collection(node: s.Expression, context: Context, sought: Type) -> Code:
    """The right side of IN, as a list."""
    resolved = context.resolve(node)
    if isinstance(resolved.node, s.Subquery):
        relation = resolved.context.plan(resolved.node.query)
        if len(relation.names) != 1:
            raise invalid("A subquery after IN must have one column")
        values = mapper(column(0, relation.types[0]))
        return emit("x.once({})", types.list_of(relation.types[0]), lambda x: values(relation.rows(x), x))
    items = listed_items(node, context, sought)
    return compile_expression(node, context) if items is None else core.as_list(*items)


def listed_items(node: s.Expression, context: Context, sought: Type) -> list[Code] | None:
    """The items on the right side of IN, if the query's text gives them one by one."""
    resolved = context.resolve(node)
    if isinstance(resolved.node, s.Subquery):
        return None
    if isinstance(resolved.node, s.Call) and normalized(resolved.node.function) == "aslist":
        return [compile_expression(item, resolved.context) for item in resolved.node.arguments]
    if isinstance(node, s.Operation) and node.operator == "()":
        return _parenthesized_items(node, context, sought)
    code = compile_expression(node, context)
    if code.type.kind == "Tuple" and sought.kind != "Tuple":
        return [element(code, at) for at in range(len(code.type.items))]
    return None if code.type.kind in ("List", "EmptyList") else [coercion.adapt_literals(code, sought)]


def _parenthesized_items(node: s.Operation, context: Context, sought: Type) -> list[Code]:
    items = [compile_expression(item, context) for item in node.operands]
    # The parser drops the outer parentheses of `(a, b) IN ((1, 2))`.
    if sought.kind == "Tuple" and items and items[0].type.kind != "Tuple":
        items = [pack(items)]
    return [coercion.adapt_literals(item, sought) for item in items]


def _membership(value: Code, collection: Code, context: Context) -> Code:
    ansi = context.compilation.ansi_in
    if collection.type.kind == "EmptyList":
        return emit("{}({}, (), {})", BOOL.optional_if(value.type.nullable), comparison.contains, value, ansi)
    sought, item = comparison.align_members(value, column(0, collection.type.items[0]))
    aligned = mapper(item)
    members = strict("{}({}, x)", BOOL, lambda items, x: set(aligned([(i,) for i in items], x)), collection)
    nullable = comparison.has_nulls(value.type) or (ansi and comparison.has_nulls(item.type))
    # A NULL value is for `contains` to judge, so it is passed off as required.
    return call(comparison.contains, BOOL.optional_if(nullable), sought.typed(BOOL), once(members), ansi)


def _scalar(relation: Relation) -> Code:
    if len(relation.names) != 1:
        raise invalid("Source used in expression should contain one concrete column")

    def first_value(x: Execution) -> Any:
        rows = relation.rows(x)
        return rows[0][0] if rows else None

    return emit("x.once({})", relation.types[0].optional, first_value)


def _call(node: s.Call, context: Context) -> Code:
    if is_aggregate(node):
        if node not in context.scope.aggregates:
            raise invalid(f"Aggregation function {node.function} is not allowed here")
        return context.scope.aggregates[node]
    result = _apply_function(node, context)
    if isinstance(result, Function):
        raise invalid(f"Expected persistable data, but {node.function} gives a callable")
    return result


def _apply_function(node: s.Call, context: Context) -> Argument:
    function = library.find_function(node.function)
    if node.star or node.distinct:
        raise invalid(f"{node.function} is not an aggregation function")
    labelled = [argument for argument in node.arguments if isinstance(argument, s.Labelled)]
    if duplicate := types.first_duplicate(argument.name for argument in labelled):
        raise invalid(f"Duplicated member: {duplicate}")
    positional = [argument for argument in node.arguments if not isinstance(argument, s.Labelled)]
    return function.apply(
        [
            compile_type(argument, context) if at == function.type_argument else _argument(argument, context)
            for at, argument in enumerate(positional)
        ],
        {argument.name: compile_expression(argument.value, context) for argument in labelled},
    )


def _argument(node: s.Expression, context: Context) -> Argument:
    """An expression that may also be a function."""
    resolved = context.resolve(node)
    match resolved.node:
        case s.Lambda() as function:
            return Function("A lambda", lambda *arguments: _inline(function, arguments, resolved.context))
        case s.Name(name) if "::" in name:
            return library.find_function(name)
        case s.Call() as inner if not is_aggregate(inner):
            return _apply_function(inner, resolved.context)
    return compile_expression(node, context)


def _inline(function: s.Lambda, arguments: Sequence[Code], context: Context) -> Code:
    if len(arguments) != len(function.parameters):
        raise invalid(f"The lambda takes {len(function.parameters)} arguments, but got {len(arguments)}")
    context = context.over(Scope())  # A lambda sees columns only through its arguments.
    for name, argument in zip(function.parameters, arguments, strict=True):
        context = context.binding(name, argument)
    for binding in function.bindings:
        context = context.binding(binding.name, Named(binding.value, context))
    return compile_expression(function.body, context)
