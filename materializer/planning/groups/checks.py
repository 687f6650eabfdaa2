"""Checks of a view that groups: what it costs, and how it may lose history."""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from materializer.language import tree
from materializer.language.sql import functions
from materializer.language.sql.branches import Branch
from materializer.language.syntax import View
from materializer.planning.findings import Finding, finding
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.helper_tables import HelperTable, is_members
from materializer.planning.index_checks import check_index
from materializer.planning.joins.plan import JoinPlan
from materializer.planning.opaque import Computed
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.schema_objects import created_by

_INDEX_CODES = ("missing-index", "missing-view-index")


def aggregate_names(expression: Computed) -> str:
    calls = (node for node in expression.tree.nodes() if isinstance(node, tree.Call) and functions.is_aggregate(node))
    names = dict.fromkeys(call.function.upper() for call in calls)
    return " and ".join([name for name in names if name != "COUNT"] or names)  # A sample's deviation is given one.


def missing_helpers(view: View, helpers: Sequence[HelperTable]) -> Iterator[Finding]:
    """It is no error, since the view's owner makes them too."""
    if statements := [statement for helper in helpers for statement in helper.ddl]:
        roles = ", ".join(helper.role for helper in helpers if helper.ddl)
        message = f"helper tables of {view.name} are missing or incomplete: {roles}"
        yield finding("missing-helper-table", view.position, message, ddl=statements)


def with_wanted_indexes(
    helpers: Sequence[HelperTable], found: Sequence[Finding]
) -> tuple[tuple[HelperTable, ...], list[Finding]]:
    """The helpers and the findings, with the indexes that steps lack on a helper counted as missing parts of it.

    So an owner makes them too. Nobody else could for a rebuild's shadow, or for a helper that has been dropped.
    """
    by_path = {helper.table.path: helper for helper in helpers}
    findings = []
    for each in found:
        index = created_by(each.ddl[0]) if each.ddl and each.problem.code in _INDEX_CODES else None
        if index and (helper := by_path.get(index.table)):
            statements = tuple(dict.fromkeys([*helper.ddl, *each.ddl]))
            by_path[index.table] = HelperTable(helper.role, attrs.evolve(helper.table, awaits_setup=True), statements)
            findings.append(attrs.evolve(each, problem=attrs.evolve(each.problem, code="missing-helper-table")))
        else:
            findings.append(each)
    return tuple(by_path.values()), findings


def check_expiry(view: View, sources: Mapping[str, Table], steps: Sequence[ViewPlan]) -> Iterator[Finding]:
    """`steps` are those whose rows are grouped."""
    grouped_paths = {walk.table.path for step in steps for walk in step.walks}
    for source in () if view.skip_deletes else view.tables:
        table = sources[source.name]
        if table.has_ttl and table.path in grouped_paths:
            message = f"{source.name} has a TTL, so its rows leave the totals of {view.name} as they expire"
            fix = "to keep them counted, add OPTIONS SKIP_DELETES 'true' before AS"
            yield finding("source-ttl", source.position, message, fix)


def check_steps(plan: ViewPlan) -> Iterator[Finding]:
    totals = {step.target.path for step in plan.helpers}
    for step in plan.helpers:
        for expression in step.recomputed.values() if isinstance(step, GroupPlan) else ():
            message = f"{aggregate_names(expression)} cannot be folded, so each change reads all the rows of its group"
            fix = "for large groups, write it with COUNT, SUM, AVG, MIN and MAX"
            yield finding("recomputed-aggregate", expression.position, message, fix)
    for part in (part for step in plan.helpers if isinstance(step, JoinPlan) for part in step.parts):
        for join in [join for join in part.joins.values() if join.multiplies][:1]:
            main = part.main.source.table
            message = f"a change in {join.source.table} reads all its rows that are joined to the same row of {main}"
            fix = f"if those are many, group {join.source.table} by itself in a derived table, and join that"
            yield finding("grouped-partners", join.source.position, message, fix)
    for walk in (walk for walk in plan.all_walks if walk.table.path in totals):
        if walk.columns is None and not walk.used_columns <= set(walk.table.key):  # Else only its first row counts.
            message = f"no column links these totals to the main table, so each change starts a scan of {plan.name}"
            yield finding("join-on-constants", walk.source.position, message)
        for look_up in walk.steps:
            yield from check_index(
                look_up.source, look_up.access, look_up.by, "finding the rows that a changed group affects"
            )


def check_all_parts_group(view: View, branches: Sequence[Branch]) -> Iterator[Finding]:
    for branch in branches if view.skip_deletes else ():
        if not any(table.grouping for table in branch.block.tables()):
            message = "in a view that groups, SKIP_DELETES keeps only rows that are grouped, and this SELECT has none"
            yield finding("history-miscounted", branch.position, message, "make it a view of its own")


def check_history_is_kept(view: View, helpers: Sequence[HelperTable], recorded: Mapping[str, str]) -> Iterator[Finding]:
    """With SKIP_DELETES, members alone hold the deleted rows. `recorded` has the identities that the view ran on."""
    present = {helper.table.path: helper.table.identity for helper in helpers}
    for path, identity in recorded.items():
        if is_members(path) and present.get(path) != identity:
            message = f"the table {path}, the only copy of the deleted rows that {view.name} counts, "
            fix = f"give up that history with `materializer drop {view.name}`"
            if path in present:
                message += "has been dropped or damaged"
            else:
                message += "does not fit this definition"
                fix = f"undo the edit, and make a new view beside it; or {fix}"
            yield finding("history-lost", view.position, message, fix)
