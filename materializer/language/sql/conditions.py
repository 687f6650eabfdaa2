"""What may be done to a condition, of which it only counts whether it is true."""

import attrs

from materializer.language import tree


def as_filter(condition: tree.Expression) -> tree.Expression:
    """The condition with each IN of a subquery marked whose NULL does the same as false. That spares it a level."""
    if tree.is_operation(condition, "AND", "OR"):
        return attrs.evolve(condition, operands=tuple(map(as_filter, condition.operands)))
    if isinstance(condition, tree.Subquery) and condition.use is tree.SubqueryUse.IN:
        return attrs.evolve(condition, use=tree.SubqueryUse.IN_AS_FILTER)
    return condition


def terms(condition: tree.Expression) -> list[tree.Expression]:
    """What must all hold for it. An equality that every side of an OR has is a term of its own, so that it can join."""
    return [each for term in tree.conjuncts(condition) for each in _factored(term)]


def _factored(term: tree.Expression) -> list[tree.Expression]:
    if not tree.is_operation(term, "OR"):
        return [term]
    first, *others = sides = [dict.fromkeys(tree.conjuncts(each)) for each in term.operands]
    common = [each for each in first if tree.is_operation(each, "=") and all(each in side for side in others)]
    rests = [[each for each in side if each not in common] for side in sides]
    if not common:
        return [term]
    return [*common, attrs.evolve(term, operands=tuple(map(tree.all_of, rests)))] if all(rests) else common
