"""The calls that are nodes of their own: documents and window functions. A bad one is reported, and parsing goes on."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from materializer.errors import Position
from materializer.language import tree
from materializer.language.script import Script, back_quoted
from materializer.language.sql import aggregates, functions

PAIR = ":"
"""The operator of `'name': value`. None is left in a call that may have one."""

_BOUND = r"(UNBOUNDED PRECEDING|UNBOUNDED FOLLOWING|CURRENT ROW|[0-9]{1,18} PRECEDING|[0-9]{1,18} FOLLOWING)"
_FRAME = re.compile(rf"(ROWS|RANGE|GROUPS) (?:{_BOUND}|BETWEEN {_BOUND} AND {_BOUND})")


class Window(NamedTuple):
    """What follows OVER. The frame is its words, in upper case."""

    partition_by: tuple[tree.Expression, ...]
    order_by: tuple[tree.Sorted, ...]
    frame: tuple[str, ...]


def meant(script: Script, call: tree.Call, window: Window | None) -> tree.Expression:
    if window:
        return _over(script, call, window)
    name = functions.normal_name(call)
    if name in ("jsonarrayagg", "jsonagg") and call.operands:
        value, *order = call.operands
        return attrs.evolve(call, function="JSON_ARRAYAGG", operands=(_json_text(value), *order))
    if functions.is_aggregate(call) or call.labels or call.returning:
        return call
    if name == "now" and not call.operands:
        return attrs.evolve(call, function="CurrentUtcTimestamp")
    if name in ("jsonarray", "jsonbuildarray"):
        return _document("[]", [("", value) for value in call.operands], call.position)
    return _object(script, call) if name in ("jsonobject", "jsonbuildobject") else call


def _json_text(value: tree.Expression) -> tree.JsonText:
    return tree.JsonText(operands=(value,), position=value.position)


def _document(brackets: str, entries: Sequence[tuple[str, tree.Expression]], position: Position) -> tree.Document:
    """Each entry is a value, after the text that leads to it."""
    pieces = [*(("," if at else "") + lead for at, (lead, _) in enumerate(entries)), brackets[1]]
    pieces[0] = brackets[0] + pieces[0]
    return tree.Document(tuple(pieces), operands=tuple(_json_text(value) for _, value in entries), position=position)


def _object(script: Script, call: tree.Call) -> tree.Expression:
    """Other dialects put a comma between a name and its value, which will do too."""
    flat = [part for each in call.operands for part in (each.operands if tree.is_operation(each, PAIR) else [each])]
    names = [each for each in flat[::2] if isinstance(each, tree.Text)]
    if 2 * len(names) != len(flat):
        message = "JSON_OBJECT takes literal names with their values, as in JSON_OBJECT('id': o.id, 'total': o.total)"
        script.report("bad-call", call.position, message, None)
        return tree.constant(None, call.position)
    entries: dict[str, tree.Expression] = {}
    for name, value in zip(names, flat[1::2], strict=True):
        text = name.value.decode(errors="replace")
        if text in entries:
            script.report("bad-call", name.position, f"this object has {back_quoted(text)} twice", "rename one")
        entries[text] = value
    leads = [(json.dumps(name, ensure_ascii=False) + ":", value) for name, value in entries.items()]
    return _document("{}", leads, call.position)


def _over(script: Script, call: tree.Call, window: Window) -> tree.Over:
    if call.is_distinct or functions.order_of(call):
        message = "DISTINCT or ORDER BY among the arguments of a window function is not supported"
        script.report("unsupported-sql", call.position, message, "use GROUP BY in a derived table, and join that")
    if call.filter and not functions.is_aggregate(attrs.evolve(call, filter=None)):
        script.report("bad-call", call.position, f"{call.function} is no aggregate, so it takes no FILTER", None)
    arguments = aggregates.without_filters(call).operands if call.filter else call.operands
    operands = (*arguments, *window.partition_by, *window.order_by)
    frame = _frame(script, window.frame, call.position) if window.frame else tree.Frame()
    return tree.Over(call.function, len(arguments), frame, operands=operands, position=call.position)


def _frame(script: Script, words: Sequence[str], position: Position) -> tree.Frame:
    match = _FRAME.fullmatch(" ".join(words))
    first, last = (match[2] or match[3], match[4] or "CURRENT ROW") if match else ("", "")
    if match is None or first == "UNBOUNDED FOLLOWING" or last == "UNBOUNDED PRECEDING":
        message = f"the frame {back_quoted(' '.join(words))} is not supported"
        script.report(
            "unsupported-sql", position, message, "write one such as ROWS BETWEEN 6 PRECEDING AND CURRENT ROW"
        )
        return tree.Frame()
    frame = tree.Frame(_distance(first), _distance(last), by_peers=match[1] != "ROWS")
    if match[1] == "RANGE" and (frame.start or frame.end):
        fix = "count rows with ROWS, or distinct values of the order with GROUPS"
        script.report("unsupported-sql", position, "RANGE with a distance is not supported", fix)
    return frame


def _distance(bound: str) -> int | None:
    amount, direction = bound.split()
    if amount == "UNBOUNDED":
        return None
    return 0 if amount == "CURRENT" else int(amount) * (-1 if direction == "PRECEDING" else 1)
