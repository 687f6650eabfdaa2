"""The calls that are nodes of their own: documents and window functions. A bad one is reported, and parsing goes on."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from materializer.errors import Position
from materializer.language import tree
from materializer.language.script import Script, back_quoted
from materializer.language.sql import aggregates, functions, literals

PAIR = ":"
"""The operator of `'name': value`. None is left in a call that may have one."""

_CLOCKS = {"now": "CurrentUtcTimestamp", "currenttimestamp": "CurrentUtcTimestamp", "currentdate": "CurrentUtcDate"}
_BOUND = r"(CURRENT ROW|(?:UNBOUNDED|[0-9]{1,18}|INTERVAL [^']*?(?:'[^']*')?[^']*?) (?:PRECEDING|FOLLOWING))"
_FRAME = re.compile(rf"(ROWS|RANGE|GROUPS) (?:{_BOUND}|BETWEEN {_BOUND} AND {_BOUND})")


class Window(NamedTuple):
    """What follows OVER. The frame is its words, in upper case. `base` names a window that it builds on."""

    partition_by: tuple[tree.Expression, ...]
    order_by: tuple[tree.Sorted, ...]
    frame: tuple[str, ...]
    base: tree.Name | None = None


@attrs.frozen
class OverNamed(tree.Expression):
    """A window function whose window builds on a named one. None is left once its SELECT has been read."""

    call: tree.Call
    window: Window


def with_named_windows(script: Script, expression: tree.Expression, named: Mapping[str, Window]) -> tree.Expression:
    def resolved(node: tree.Expression) -> tree.Expression:
        if not isinstance(node, OverNamed):
            return node
        return _over(script, node.call, whole_window(script, node.window, named))

    return expression.rewritten(resolved)


def whole_window(script: Script, window: Window, named: Mapping[str, Window]) -> Window:
    """The window with the clauses of the one that it builds on."""
    if window.base is None:
        return window
    base = named.get(window.base.name)
    if base is None:
        message = f"this SELECT has no window {back_quoted(window.base.name)}"
        script.report("unknown-alias", window.base.position, message, "define it: WINDOW name AS (PARTITION BY ...)")
        return window._replace(base=None)
    if window.partition_by or (window.order_by and base.order_by) or (window.frame and base.frame):
        message = f"a window can only add an ORDER BY or a frame that {back_quoted(window.base.name)} lacks"
        script.report("syntax-error", window.base.position, message, None)
    return Window(base.partition_by, window.order_by or base.order_by, window.frame or base.frame)


def meant(script: Script, call: tree.Call, window: Window | None) -> tree.Expression:
    if window and window.base:
        return OverNamed(call, window, position=call.position)
    if window:
        return _over(script, call, window)
    name = functions.normal_name(call)
    if name in ("jsonarrayagg", "jsonagg", "jsonbagg") and call.operands:
        value, *order = call.operands
        return attrs.evolve(call, function="JSON_ARRAYAGG", operands=(_json_text(value), *order))
    if functions.is_aggregate(call) or call.labels or call.returning not in (None, "Json"):
        return call
    if name in _CLOCKS and not call.operands:
        return attrs.evolve(call, function=_CLOCKS[name])
    if name in ("jsonarray", "jsonbuildarray", "jsonbbuildarray"):
        return _document("[]", [("", value) for value in call.operands], call.position)
    return _object(script, call) if name in ("jsonobject", "jsonbuildobject", "jsonbbuildobject") else call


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
    if frame.unit in (tree.FrameUnit.NUMBERS, tree.FrameUnit.MICROSECONDS) and len(window.order_by) != 1:
        script.report("bad-call", call.position, "RANGE with a distance takes one value after ORDER BY", None)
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
    start, end = (_distance(script, bound, position) for bound in (first, last))
    has_intervals = {bound.startswith("INTERVAL") for bound, distance in ((first, start), (last, end)) if distance}
    if True in has_intervals and (match[1] != "RANGE" or False in has_intervals):
        script.report("bad-call", position, "a frame with an interval is a RANGE, and has no plain numbers", None)
    unit = tree.FrameUnit.ROWS if match[1] == "ROWS" else tree.FrameUnit.RUNS
    if match[1] == "RANGE" and has_intervals:
        unit = tree.FrameUnit.MICROSECONDS if True in has_intervals else tree.FrameUnit.NUMBERS
    return tree.Frame(start, end, unit)


def _distance(script: Script, bound: str, position: Position) -> int | None:
    amount, direction = bound.rsplit(" ", 1)
    if amount in ("UNBOUNDED", "CURRENT"):
        return None if amount == "UNBOUNDED" else 0
    if amount.isdigit():
        size = int(amount)
    else:
        size = int(literals.seconds_in(script, position, amount.removeprefix("INTERVAL").replace("'", "")) * 1_000_000)
    return -size if direction == "PRECEDING" else size
