"""A view's plan in words: its joins, how each table's changes find their rows, ownership and lanes."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from materializer.config import JobSettings
from materializer.language.syntax import Handler, Input, JoinKind, Opaque
from materializer.planning.access import Access, best_access, leading
from materializer.planning.clock.comparisons import CLOCK_NAME
from materializer.planning.clock.crossings import crossings_of
from materializer.planning.explained import ExplainedPart, Explanation, JoinedTable, shown_yql
from materializer.planning.findings import listed
from materializer.planning.groups.levels import is_a_result
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.groups.recomputed_plan import RecomputedPlan
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.join import Join, literal_yql
from materializer.planning.joins.lowered import Nest, shape_of
from materializer.planning.joins.ownership import Ownership
from materializer.planning.joins.plan import JoinPlan, as_join_plan
from materializer.planning.joins.routes import Member, RoutePlan
from materializer.planning.level_explanation import explain_totals, explain_windows, member_values
from materializer.planning.outputs import output_names
from materializer.planning.plan import ViewPlan
from materializer.planning.walks import Step, Walk
from materializer.planning.windows.plan import WindowPlan


def explain_plan(
    view_plan: ViewPlan, handler: Handler | None, path: Callable[[str], str], job: JobSettings
) -> Explanation:
    plan = as_join_plan(view_plan)
    inputs = {path(item.table): item for item in handler.inputs} if handler else {}
    parts: list[ExplainedPart] = []
    for number, (members, result) in enumerate(plan.levels, 1):
        name = f"members {number}"
        parts += _parts(as_join_plan(members), inputs, job, name)
        if isinstance(result, WindowPlan):
            parts.append(explain_windows(result, name, job))
        elif isinstance(result, GroupPlan):
            parts.append(explain_totals(result, name, job))
    parts += _parts(plan, inputs, job, None)
    details = [f"key {listed(plan.target.key)}", f"handler {handler.name}" if handler else "in no handler"]
    if plan.view.destination:
        details.append(f"destination {plan.view.destination}")
    if plan.target.awaits_setup:
        details.append("once `apply` has made its table")
    return Explanation(f"view {plan.name}: {', '.join(details)}", tuple(_inferred(plan, handler, inputs)), tuple(parts))


def _parts(
    plan: JoinPlan, inputs: Mapping[str, Input], job: JobSettings, helper: str | None
) -> Iterator[ExplainedPart]:
    members = {member.part: (route, member) for route in plan.routes for member in route.members}
    for own, part in zip(plan.parts, plan.source_parts, strict=True):
        route, member = members[own]
        alias = part.part.alias
        tables = tuple(_table(part, walk, inputs.get(walk.table.path)) for walk in plan.walks if walk.part == alias)
        facts = [*_facts(plan, route, member, job), *_clock_facts(part, job)]
        title = f"part {alias}" if len(plan.parts) > 1 else "query"
        if isinstance(plan, RecomputedPlan):
            unit = listed(plan.unit_columns)
            facts = [
                f"recomputed at each change: all groups with the same {unit}",
                f"lanes: {job.lanes}, chosen by {unit}",
            ]
        if helper:
            title = f"{helper}, part {alias.partition('.')[2]}" if len(plan.parts) > 1 else helper
            facts[:0] = [f"stored in {plan.target.path}", *member_values(plan, part)]
        yield ExplainedPart(title, tuple(facts), tables, helper)


def _clock_facts(part: BoundPart, job: JobSettings) -> Iterator[str]:
    for each in dict.fromkeys(crossings_of(part)):
        table = part.joins[each.alias].table
        way = _way(best_access(table, [each.column.name]), [each.column.name])
        column = f"{each.alias}.{each.column.name}"
        yield f"clock: within {job.clock_lag:g} s, the rows whose {column} has crossed are read {way}"


def _inferred(plan: JoinPlan, handler: Handler | None, inputs: Mapping[str, Input]) -> Iterator[str]:
    sql = plan.view.sql
    if sql is None:
        return
    if handler and handler.only_adds:
        yield f"handler: {handler.name}, with the consumer {handler.consumer}"
    for path in dict.fromkeys(table.path for table in plan.dependencies.tables):
        if (item := inputs.get(path)) and item.is_inferred:
            yield f"input: {item.table}, by the feed {item.feed}"
    if plan.view.is_plain and not sql.key:
        yield f"key: {listed(plan.natural_table.key)}"
    outputs = output_names(plan.view)
    for name in (column.name for column in plan.natural_table.columns if outputs and column.name not in outputs):
        values = dict.fromkeys(shown_yql(part.raw_yql(name)) for part in plan.parts)
        yield f"added column: {name} = {' or '.join(values)}"
    for table, columns in sql.binding.columns if sql.binding else ():
        if columns:
            yield f"stars and unqualified names mean {listed(columns)} of {table}"


def _facts(plan: ViewPlan, route: RoutePlan, member: Member, job: JobSettings) -> Iterator[str]:
    claim = member.claim
    if claim.ownership in (Ownership.INDEX, Ownership.HELD):
        index = best_access(plan.target, claim.locator).index
        how = f"through the view's index {index}" if index else "by the view's primary key"
        if claim.index_wanted:
            how = f"from the whole view, which lacks an index on {listed(claim.index_wanted)}"
        yield f"ownership: read {how}"
    else:
        yield f"ownership: {claim.ownership.value}"
    if route.contested:
        yield "lanes: one, because another part can give the same view key"
    elif route.one_lane:
        yield "lanes: one, because two main keys can give the same view key"
    elif not claim.unit:
        yield "lanes: one, because the view's key is a constant"
    else:
        where = " in each process" if job.shared else ""
        yield f"lanes: {job.lanes}{where}, chosen by {listed(claim.unit)}"
    if job.shared:
        yield "shared mode: each batch is one serializable transaction, which keeps order in place of the lanes"
    if plan.keeps_rows:
        yield "SKIP_DELETES: deletes in the sources are ignored, and no row is deleted from the view"
    if others := [each.part.part.alias for each in route.members if each is not member]:
        yield f"reconciled together with {', '.join(others)}"


def _table(part: BoundPart, walk: Walk, item: Input | None) -> JoinedTable:
    join = part.joins[walk.alias]
    parents = tuple(dict.fromkeys(alias for _, (alias, _) in join.all_links))
    clause = _clause(join, list(_conditions_ending_at(shape_of(part.part), walk.alias)))
    return JoinedTable(walk.alias, join.source.table, clause, parents, tuple(_on_change(walk, item)))


def _conditions_ending_at(nest: Nest, alias: str) -> Iterator[Opaque]:
    """The conditions of the LEFT JOINs whose last table this is."""
    for member in nest.members:
        if isinstance(member, Nest):
            yield from _conditions_ending_at(member, alias)
            yield from member.conditions if list(member.aliases())[-1] == alias else ()


def _clause(join: Join, conditions: Sequence[Opaque]) -> str:
    source = join.source
    equalities = [f"{source.alias}.{column} = {alias}.{theirs}" for column, (alias, theirs) in join.links]
    for column, value in join.constants:
        equalities.append(
            f"{source.alias}.{column} = {value.text if isinstance(value, Opaque) else literal_yql(value)}"
        )
    equalities += [shown_yql(link.shown) for link in join.computed_links]
    equalities += [f"({shown_yql(condition.text)})" for condition in conditions]
    on = "" if source.kind is JoinKind.MAIN else f" ON {' AND '.join(equalities)}"
    return f"{source.kind.value} {source.table} AS {source.alias}{on}"


def _on_change(walk: Walk, item: Input | None) -> Iterator[str]:
    if walk.source.table == CLOCK_NAME:
        yield "the rows that cross"
        return
    if item is None and not is_a_result(walk.source.table):
        yield "never seen: the table has no INPUT"
        return
    is_batch = item is not None and item.batch
    when = "at the next dictionary check" if is_batch else "at once"
    if walk.columns is None:
        yield f"a scan, {when}: no column links it to the main table"
        return
    if is_batch and not walk.resolves_keys_cheaply:
        why = "the history holds only keys" if walk.image_columns else "no index leads to its rows"
        yield f"a scan, {when}: {why}"
        return
    if is_batch:
        yield f"seen {when}"
    # A feed's mode matters only if the walk starts from values that are not in the key.
    feed = walk.table.feed(item.feed) if item and walk.image_columns else None
    steps = list(walk.steps)
    if feed and not feed.mode.has_new_image and walk.current:
        steps.insert(0, walk.current)
    if not steps:
        yield f"in memory, from {listed(walk.columns)}"
    yield from _look_ups(steps)
    if feed and not feed.mode.has_old_image:
        yield "and a scan, at most once in job.dict.scan.seconds: the feed has no old images"


def _look_ups(steps: Sequence[Step]) -> Iterator[str]:
    for number, step in enumerate(steps):
        verb = "then look up" if number else "look up"
        ranges = "" if step.query else f", a range of {step.by[-1]} for each change"
        yield f"{verb} {step.source.table} {listed(step.by)} {_way(step.access, step.by)}{ranges}"


def _way(access: Access, columns: Sequence[str]) -> str:
    way = f"by index {access.index}" if access.index else "by primary key"
    if access.complete:
        return way
    usable = leading(access.order, columns)
    return f"{way}, which serves only {listed(usable)}" if usable else "by reading the whole table: it has no index"
