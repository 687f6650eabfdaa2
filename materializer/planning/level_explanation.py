"""A level in words: what its members store, and how its totals or its windows come of them."""

from collections.abc import Iterator

from materializer.config import JobSettings
from materializer.language import tree
from materializer.language.sql.branches import Function, Order, Windowed, WindowFunction
from materializer.planning.explained import ExplainedPart, JoinedTable, shown_yql
from materializer.planning.findings import listed
from materializer.planning.groups.ordered_members import MembersPlan
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.lowered import LoweredPart
from materializer.planning.joins.plan import JoinPlan
from materializer.planning.lowering.expressions import computed
from materializer.planning.opaque import Computed
from materializer.planning.windows.plan import WindowPlan


def member_values(plan: JoinPlan, part: BoundPart) -> Iterator[str]:
    sorts = {name: order for order, name in plan.sorts.items()} if isinstance(plan, MembersPlan) else {}
    for name in part.outputs:
        if name in sorts:
            yield f"{name} = bytes that sort by {_order(sorts[name])}"
        elif not isinstance(part.part, LoweredPart) or name not in part.part.added:
            yield f"{name} = {shown_yql(_readable(part, name))}"


def _readable(part: BoundPart, name: str) -> str:
    """An output, with each document as its JSON would look, since the YQL that writes that is long."""

    def plain(node: tree.Expression) -> tree.Expression:
        if not isinstance(node, tree.Document | tree.JsonText):
            return node
        pieces = node.pieces if isinstance(node, tree.Document) else ("JSON(", ")")
        text = computed(tree.Verbatim(pieces, operands=node.operands, position=node.position)).text
        return tree.Constant(text, position=node.position)

    output = part.outputs[name]
    if isinstance(output, Computed) and tree.has_node(output.tree, tree.JsonText, tree.Document):
        return computed(output.tree.rewritten(plain)).text
    return part.raw_yql(name)


def _order(order: Order) -> str:
    return ", ".join(
        each.name
        + (" DESC" if each.is_descending else "")
        + ("" if each.nulls_first != each.is_descending else f" NULLS {'FIRST' if each.nulls_first else 'LAST'}")
        for each in order
    )


def explain_windows(plan: WindowPlan, members: str, job: JobSettings) -> ExplainedPart:
    windowing = plan.level.windowing
    partition = listed(column.name for column in plan.design.partition)
    facts = [f"stored in {plan.target.path}", *map(_window_function, windowing.functions)]
    scope = "its partition" if windowing.partition else "all members"
    if top := windowing.top:
        ties = "" if top.rank is Windowed.ROW_NUMBER else f" by {top.rank.name}, with their ties"
        cost = f"only the first {top.count:,} of {scope}{ties}, in the order of an index"
    else:
        cost = f"the whole of {scope}" if windowing.partition else scope
    facts.append(
        f"lanes: {job.lanes}, chosen by {partition}"
        if windowing.partition
        else "lanes: one, since there is one partition"
    )
    clauses = [f"FROM {members}"]
    clauses += [f"PARTITION BY {partition}"] if windowing.partition else []
    clauses += [f"ORDER BY {_order(windowing.order)}"] if windowing.order else []
    source = JoinedTable("members", members, " ".join(clauses), (), (f"reads {cost}",))
    return ExplainedPart(plan.level.table_name, tuple(facts), (source,), plan.level.table_name)


def _window_function(function: WindowFunction) -> str:
    return f"{function.name} = {function.written}({', '.join(filter(None, (function.argument, function.by)))})"


def explain_totals(plan: GroupPlan, members: str, job: JobSettings) -> ExplainedPart:
    grouping = plan.level.grouping
    keys = listed(column.name for column in plan.design.keys)
    facts = [f"stored in {plan.target.path}"]
    facts += [f"carried along: {name}" for name in grouping.carried]
    for each in grouping.aggregates:
        function = each.function.name + ("_BY" if each.by else "")
        call = f"{function}({', '.join(filter(None, (each.argument or '*', each.by)))})"
        seeks = each.function in (Function.MIN, Function.MAX)
        facts.append(f"folded: {each.name} = {call}{', sought by index when it is taken away' if seeks else ''}")
    for name, expression in plan.recomputed.items():
        facts.append(f"recomputed from the whole group at each change: {name} = {shown_yql(expression.text)}")
    for collected in grouping.collected:
        order = f" ORDER BY {_order(collected.order)}" if collected.order else ""
        call = f"{collected.written}({'DISTINCT ' if collected.is_distinct else ''}{collected.argument}{order})"
        facts.append(f"collected from the whole group at each change: {collected.name} = {call}")
    facts.append(
        "lanes: one, since there is one group" if plan.level.has_one_row else f"lanes: {job.lanes}, chosen by {keys}"
    )
    source = JoinedTable("members", members, f"FROM {members} GROUP BY {keys}", (), ("its delta is folded in",))
    return ExplainedPart(plan.level.table_name, tuple(facts), (source,), plan.level.table_name)
