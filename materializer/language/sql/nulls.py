"""Telling that an expression is NULL where some tables have no row."""

from collections.abc import Set

from materializer.language import tree
from materializer.language.sql import functions

_NULL_FOR_NULL = ("+", "-", "*", "/", "%", "||", "=", "!=", "<", "<=", ">", ">=", "NOT")


def is_null(node: tree.Expression, absent: Set[str]) -> bool:
    """Whether it is sure to be NULL where the tables with these aliases have no row."""
    if isinstance(node, tree.Call) and functions.normal_name(node) == "datetrunc":
        return is_null(node.operands[1], absent)
    if isinstance(node, tree.Cast | tree.Alternative) or tree.is_operation(node, *_NULL_FOR_NULL):
        return any(is_null(each, absent) for each in node.operands)
    if isinstance(node, tree.Case) and not node.has_subject:
        *pairs, otherwise = node.operands
        taken = (value for test, value in zip(pairs[::2], pairs[1::2], strict=True) if not _is_untrue(test, absent))
        return all(is_null(each, absent) for each in (*taken, otherwise))
    is_null_literal = isinstance(node, tree.Constant) and node.yql == "NULL"
    return is_null_literal or (isinstance(node, tree.Column) and node.alias in absent)


def _is_untrue(node: tree.Expression, absent: Set[str]) -> bool:
    if tree.is_operation(node, "NOT") and tree.is_operation(node.operands[0], "IS NULL"):
        return is_null(node.operands[0].operands[0], absent)
    if tree.is_operation(node, "AND"):
        return any(_is_untrue(each, absent) for each in node.operands)
    return node.alias in absent if isinstance(node, tree.Matched) else is_null(node, absent)
