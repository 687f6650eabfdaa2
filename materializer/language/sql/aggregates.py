"""The aggregates that the engine computes itself, and how each is written in terms of the five basic ones."""

from collections.abc import Callable
from typing import NamedTuple

import attrs

from materializer.language import tree
from materializer.language.sql import functions
from materializer.language.sql.branches import Function

OF_SAMPLES = ("stddev", "stddevsample", "stddevsamp", "stddevs", "variance", "variancesample", "varsamp", "vars")

_BY_NAME = {"count": Function.COUNT, "sum": Function.SUM, "avg": Function.AVG, "min": Function.MIN, "max": Function.MAX}
_EXTREMES_BY = {"minby": Function.MIN, "maxby": Function.MAX}
_ANY_VALUE = ("some", "somevalue", "anyvalue")
_LOGICAL = {"booland": "=", "every": "=", "boolor": ">"}
_FOLDED_ARITIES = {
    **dict.fromkeys((*_BY_NAME, *_ANY_VALUE, *_LOGICAL, "countif"), 1),
    **dict.fromkeys((*_EXTREMES_BY, "sumif", "avgif"), 2),
}


class Basic(NamedTuple):
    """One of the five functions, with its arguments. COUNT(*) has none, and only MIN and MAX may go `by` another."""

    function: Function
    argument: tree.Expression | None = None
    by: tree.Expression | None = None
    is_distinct: bool = False


def is_folded(call: tree.Call) -> bool:
    if functions.normal_name(call) not in _FOLDED_ARITIES:
        return False
    # A tuple can be neither stored nor indexed.
    containers = (each for each in call.operands if isinstance(each, tree.Call))
    return not any(functions.normal_name(each) in ("astuple", "asstruct", "aslist") for each in containers)


def is_collected(call: tree.Call) -> bool:
    return functions.normal_name(call) in ("jsonarrayagg", "stringagg")


def fault_of(call: tree.Call) -> str | None:
    """What is wrong with the arguments of an aggregate that never reaches the server."""
    name = functions.normal_name(call)
    arguments = [each for each in call.operands if not isinstance(each, tree.Sorted)]
    if name == "stringagg" and not (len(arguments) == 2 and isinstance(arguments[1], tree.Text)):
        return "STRING_AGG takes a value and a literal separator, as in STRING_AGG(name, ', ' ORDER BY name)"
    arity = 1 if name == "jsonarrayagg" else _FOLDED_ARITIES.get(name)
    if arity is None or len(arguments) == arity or (name == "count" and not arguments and not call.is_distinct):
        return None
    return f"{call.function} takes {'one value' if arity == 1 else 'two values'}"


def without_filters(expression: tree.Expression) -> tree.Expression:
    """The expression with each aggregate's FILTER moved into the argument whose NULLs that skips."""

    def unfiltered(call: tree.Expression) -> tree.Expression:
        if not isinstance(call, tree.Call) or call.filter is None:
            return call
        operands = list(call.operands) or [tree.constant(True, call.position)]
        at = 1 if functions.normal_name(call).endswith("by") and len(operands) > 1 else 0
        operands[at] = tree.only_if(call.filter, operands[at])
        return attrs.evolve(call, operands=tuple(operands), filter=None)

    return expression.rewritten(unfiltered)


def _presence(value: tree.Expression) -> tree.Expression:
    """True where the value is not NULL, and NULL elsewhere. A count stores no more of its argument."""
    return tree.only_if(tree.is_not_null(value))


def in_basic_terms(call: tree.Call, result_of: Callable[[Basic], tree.Expression]) -> tree.Expression:
    """A folded aggregate in terms of the five functions. DISTINCT changes only a count, a sum and an average."""
    name = functions.normal_name(call)
    if not call.operands:
        return result_of(Basic(Function.COUNT))
    value, *more = call.operands
    if name in ("sumif", "avgif"):
        name = name.removesuffix("if")
        value = tree.only_if(more[0], value)
    if name in _EXTREMES_BY:
        return result_of(Basic(_EXTREMES_BY[name], value, more[0]))
    if name in _ANY_VALUE:
        return result_of(Basic(Function.MIN, value, _presence(value)))
    if name in _LOGICAL:  # As in standard SQL, and unlike in YQL, they skip NULL.
        known = result_of(Basic(Function.COUNT, _presence(value)))
        true = result_of(Basic(Function.COUNT, tree.only_if(value)))
        result = tree.operation(_LOGICAL[name], true, known if _LOGICAL[name] == "=" else 0)
        return tree.only_if(tree.operation(">", known, 0), result)
    if name == "countif":
        return result_of(Basic(Function.COUNT, tree.only_if(value), is_distinct=call.is_distinct))
    function = _BY_NAME[name]
    if function in (Function.MIN, Function.MAX):
        return result_of(Basic(function, value))
    if function is Function.COUNT and not call.is_distinct:
        value = _presence(value)
    return result_of(Basic(function, value, is_distinct=call.is_distinct))
