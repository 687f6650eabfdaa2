"""Giving a literal the type of what it stands beside, as SQL does and YQL does not.

So `total > 9.99` compares Decimals, and `placed >= '2024-02-01'` times. A literal that the type cannot hold exactly
stays as it is, for the server to refuse.
"""

import decimal
import re
from collections.abc import Callable, Sequence

import attrs

from materializer.language import tree
from materializer.language.sql import functions
from materializer.language.sql.literals import moment_of, typed
from materializer.planning.conversion import JSONS, MOMENT_PRECISION, digits
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.schema import Type

TypeOf = Callable[[tree.Column], Type]

_ARITHMETIC = ("+", "-", "*", "/", "%")
_CHOOSING = {"coalesce", "nvl", "nullif", "maxof", "minof", "greatest", "least", "abs"}
_PLAIN_REAL = re.compile(r"[0-9]{1,40}\.[0-9]{1,40}")


def with_typed_literals(expression: tree.Expression, type_of: TypeOf) -> tree.Expression:
    def adapted(node: tree.Expression) -> tree.Expression:
        operands = list(node.operands)
        if isinstance(node, tree.Cast) and node.type in MOMENT_PRECISION:  # YQL's own cast takes few spellings.
            operands = [_in_type(operands[0], Type(node.type), node)]
        for group in _alike(node):
            if kind := _widest_type([operands[at] for at in group], type_of):
                for at in group:
                    operands[at] = _in_type(_widened(operands[at], kind, node, type_of), kind, node)
        return attrs.evolve(node, operands=tuple(operands)) if operands else node

    return expression.rewritten(adapted)


def in_one_type(values: Sequence[tuple[tree.Expression, TypeOf]]) -> list[tree.Expression]:
    """The values that the parts of a UNION ALL give for one column, with literals in the type of the others."""
    kind = next(filter(None, (_evident_type(value, type_of) for value, type_of in values)), None)
    return [_in_type(value, kind, value) if kind else value for value, _ in values]


def _results(node: tree.Expression) -> Sequence[int]:
    """The positions of the operands from which the node takes its own type."""
    count = len(node.operands)
    if isinstance(node, tree.Case):
        return [*range(1 + node.has_subject, count - 1, 2), count - 1]
    if isinstance(node, tree.Call):
        name = functions.normal_name(node)
        return range(1, count) if name == "if" else range(count if name in _CHOOSING else 0)
    return range(count if isinstance(node, tree.Alternative) or tree.is_operation(node, "??", *_ARITHMETIC) else 0)


def _alike(node: tree.Expression) -> list[Sequence[int]]:
    """The groups of operands that should have one type."""
    if tree.is_operation(node, *tree.COMPARING):
        return [range(len(node.operands))]
    if isinstance(node, tree.Case) and node.has_subject:
        return [_results(node), [0, *range(1, len(node.operands) - 1, 2)]]
    return [_results(node)]


def _first_type(nodes: Sequence[tree.Expression], type_of: TypeOf) -> Type | None:
    return next(filter(None, (_evident_type(node, type_of) for node in nodes)), None)


def _widest_type(nodes: Sequence[tree.Expression], type_of: TypeOf) -> Type | None:
    """The first evident type, or a Decimal among the others that has its scale and more digits."""
    kinds = list(filter(None, (_evident_type(node, type_of) for node in nodes)))
    if not kinds or kinds[0].family != "Decimal":
        return next(iter(kinds), None)
    return max((each for each in kinds if _has_scale_of(each, kinds[0])), key=digits)


def _has_scale_of(kind: Type, other: Type) -> bool:
    return kind.family == other.family == "Decimal" and digits(kind)[1] == digits(other)[1]


def _widened(node: tree.Expression, kind: Type, parent: tree.Expression, type_of: TypeOf) -> tree.Expression:
    """YQL computes only with equal Decimals, and a sum has more digits than the column that it is of."""
    own = _evident_type(node, type_of)
    if own and own.name != kind.name and _has_scale_of(own, kind) and not tree.is_operation(parent, *tree.COMPARING):
        return tree.Cast(kind.name, operands=(node,), position=node.position)
    return node


def _evident_type(node: tree.Expression, type_of: TypeOf) -> Type | None:
    """The node's type, if it is one that no bare literal has, and that is plain to see."""
    kind = None
    if isinstance(node, tree.Column):
        kind = type_of(node)
    elif isinstance(node, tree.Cast):
        kind = Type(node.type)
    elif isinstance(node, tree.Document):
        kind = Type("Json")
    elif isinstance(node, tree.Call) and functions.normal_name(node) == "datetrunc":
        kind = Type("Timestamp")
    else:
        kind = _first_type([node.operands[at] for at in _results(node)], type_of)
    return kind if kind and kind.family in ("Decimal", "Uuid", *JSONS, *MOMENT_PRECISION) else None


def _in_type(node: tree.Expression, kind: Type, parent: tree.Expression) -> tree.Expression:
    if kind.family == "Decimal":
        is_factor = isinstance(node, tree.Integer) and tree.is_operation(parent, "*", "/", "%")
        if is_factor:
            return node
        # YQL compares any two Decimals, and computes only with equal ones.
        wider = [Type(f"Decimal(35,{scale})") for scale in (9, 18) if tree.is_operation(parent, *tree.COMPARING)]
        return next(filter(None, (_as_decimal(node, each) for each in (kind, *wider))), node)
    if not isinstance(node, tree.Text) or node.suffix or tree.is_operation(parent, *_ARITHMETIC):
        return node
    if kind.name in JSONS and tree.is_operation(parent, *tree.COMPARING):
        return node
    if kind.name in ("Uuid", *JSONS):
        return typed(kind.name, node.value.decode(errors="replace"), node.position)
    is_day = MOMENT_PRECISION[kind.name] == 0
    if moment := (moment_of("Date", node) if is_day else None) or moment_of("Timestamp", node):
        return moment
    raise CannotLower("bad-literal", node.position, "this is no date or time", "write it as '2024-01-31 12:00:00'")


def _as_decimal(node: tree.Expression, kind: Type) -> tree.Expression | None:
    if tree.is_operation(node, "+", "-") and len(node.operands) == 2:
        left, right = (_as_decimal(each, kind) for each in node.operands)
        return attrs.evolve(node, operands=(left, right)) if left and right else None
    is_negated = tree.is_operation(node, "-") and len(node.operands) == 1
    match node.operands[0] if is_negated else node:
        case tree.Integer(value):
            text = str(value)
        case tree.Constant(text) if _PLAIN_REAL.fullmatch(text):
            text = f"{decimal.Decimal(text):f}".rstrip("0").removesuffix(".")
        case _:
            return None
    whole, _, fraction = text.lstrip("-").partition(".")
    before, scale = digits(kind)
    if len(whole.lstrip("0")) > before or len(fraction) > scale:
        return None
    at = node.position
    number = tree.Text(f"{'-' if is_negated else ''}{text}".encode(), position=at)
    shape = (tree.Integer(before + scale, position=at), tree.Integer(scale, position=at))
    return tree.Call("Decimal", operands=(number, *shape), position=at)
