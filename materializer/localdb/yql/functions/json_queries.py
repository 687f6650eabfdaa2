"""JSON_VALUE, JSON_EXISTS and JSON_QUERY."""

from typing import Any

from materializer.localdb.status import invalid, terminated, unsupported
from materializer.localdb.values import documents, numbers, temporal, types
from materializer.localdb.values.types import Type
from materializer.localdb.yql import casts, coercion
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.code import Code, call, emit, literal
from materializer.localdb.yql.functions.json_path import compile_path

_EMPTY = object()
_ERROR = object()


def query(node: s.JsonQuery, document: Code, on_empty: Code | None, on_error: Code | None) -> Code:
    if document.type.kind not in ("Json", "JsonDocument", "Null"):
        raise invalid(f"Expected Json, Json?, JsonDocument or JsonDocument?, but got: {document.type}")
    result = {"JSON_EXISTS": types.BOOL, "JSON_QUERY": types.JSON}.get(
        node.function, node.returning or types.UTF8
    ).optional
    if node.returning and result.kind not in types.NUMBERS | types.STRINGS | types.DATES | {"Bool"}:
        raise unsupported(f"JSON_VALUE returning {node.returning}")
    find = compile_path(node.path)

    def evaluate(text: str) -> Any:
        try:
            found = find(text)
        except LookupError:
            return _ERROR
        if node.function == "JSON_EXISTS":
            return bool(found)
        if len(found) != 1:
            return _ERROR if found else _EMPTY
        if isinstance(found[0], dict | list) != (node.function == "JSON_QUERY"):
            return _ERROR
        return documents.write_json(found[0]) if node.function == "JSON_QUERY" else _scalar(found[0], node.returning)

    def fallback(code: Code | None, reason: str) -> Code:
        return (
            emit("{}({})", result, _fail, literal(reason, types.UTF8))
            if code is None
            else coercion.convert(casts.cast(code, result), result)
        )

    return emit(
        "{} if ({t} := {}) is {} else {} if {t} is {} else {t}",
        result,
        fallback(on_empty, "Empty result"),
        call(evaluate, result, document),
        _EMPTY,
        fallback(on_error, "Error executing jsonpath"),
        _ERROR,
    )


def _fail(reason: str) -> None:
    raise terminated(reason)


def _scalar(value: Any, returning: Type | None) -> Any:
    """Without RETURNING any scalar becomes text. With it, the JSON type must match."""
    if value is None:
        return None
    if returning is None:
        return value if isinstance(value, str) else documents.write_json(value)
    kind = returning.kind
    if isinstance(value, str):
        if kind == "Utf8":
            return value
        return value.encode() if kind == "String" else _ERROR
    if isinstance(value, bool) or kind == "Bool" or kind in types.STRINGS:
        return value if isinstance(value, bool) and kind == "Bool" else _ERROR
    if kind in types.FLOATS:
        return float(value) if kind == "Double" else numbers.to_float32(value)
    number = temporal.within(int(value), kind)
    return _ERROR if number is None else number
