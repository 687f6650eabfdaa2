"""A view's plan in words: its joins, how each table's changes find their rows, ownership and lanes."""

from collections.abc import Callable, Iterator, Sequence

import attrs

from materializer.config import JobSettings
from materializer.language.syntax import Handler, Input, JoinKind
from materializer.planning.access import Access, best_access, leading
from materializer.planning.findings import listed
from materializer.planning.joins.binding import Join, literal_yql
from materializer.planning.joins.ownership import Ownership
from materializer.planning.joins.plan import as_join_plan
from materializer.planning.joins.routes import Member, RoutePlan
from materializer.planning.plan import ViewPlan
from materializer.planning.walks import Step, Walk


@attrs.frozen
class JoinedTable:
    """One source of a part, in words. `parents` are the aliases that its ON clause reads."""

    alias: str
    name: str
    join: str
    parents: tuple[str, ...]
    on_change: tuple[str, ...]


@attrs.frozen
class ExplainedPart:
    """One part, in words. The main table comes first, and a parent before its children."""

    title: str
    facts: tuple[str, ...]
    tables: tuple[JoinedTable, ...]


@attrs.frozen
class Explanation:
    """A view's plan in words, ready to be drawn."""

    title: str
    parts: tuple[ExplainedPart, ...]


def explain_plan(
    view_plan: ViewPlan, handler: Handler | None, path: Callable[[str], str], job: JobSettings
) -> Explanation:
    plan = as_join_plan(view_plan)
    inputs = {path(item.table): item for item in handler.inputs} if handler else {}
    members = {member.part: (route, member) for route in plan.routes for member in route.members}
    parts = []
    for part in plan.parts:
        route, member = members[part]
        walks = [walk for walk in plan.walks if walk.part == part.part.alias]
        tables = tuple(_table(part.joins[walk.alias], walk, inputs.get(walk.table.path)) for walk in walks)
        title = f"part {part.part.alias}" if len(plan.parts) > 1 else "query"
        parts.append(ExplainedPart(title, tuple(_facts(plan, route, member, job)), tables))
    details = [f"key {listed(plan.target.key)}", f"handler {handler.name}" if handler else "in no handler"]
    if plan.view.destination:
        details.append(f"destination {plan.view.destination}")
    if plan.target.awaits_setup:
        details.append("once `setup` has made its table")
    return Explanation(f"view {plan.name}: {', '.join(details)}", tuple(parts))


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


def _table(join: Join, walk: Walk, item: Input | None) -> JoinedTable:
    parents = tuple(dict.fromkeys(alias for _, (alias, _) in join.links))
    return JoinedTable(walk.alias, join.source.table, _clause(join), parents, tuple(_on_change(walk, item)))


def _clause(join: Join) -> str:
    source = join.source
    equalities = [f"{source.alias}.{column} = {alias}.{theirs}" for column, (alias, theirs) in join.links]
    equalities += [f"{source.alias}.{column} = {literal_yql(value)}" for column, value in join.constants]
    on = "" if source.kind is JoinKind.MAIN else f" ON {' AND '.join(equalities)}"
    return f"{source.kind.value} {source.table} AS {source.alias}{on}"


def _on_change(walk: Walk, item: Input | None) -> Iterator[str]:
    if item is None:
        yield "never seen: the table has no INPUT"
        return
    when = "at the next dictionary check" if item.batch else "at once"
    if walk.columns is None:
        yield f"a scan, {when}: no column links it to the main table"
        return
    if item.batch and not walk.resolves_keys_cheaply:
        why = "the history holds only keys" if walk.image_columns else "no index leads to its rows"
        yield f"a scan, {when}: {why}"
        return
    if item.batch:
        yield f"seen {when}"
    # A feed's mode matters only if the walk starts from values that are not in the key.
    feed = walk.table.feed(item.feed) if walk.image_columns else None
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
        yield f"{verb} {step.source.table} {listed(step.by)} {_way(step.access, step.by)}"


def _way(access: Access, columns: Sequence[str]) -> str:
    way = f"by index {access.index}" if access.index else "by primary key"
    if access.complete:
        return way
    usable = leading(access.order, columns)
    return f"{way}, which serves only {listed(usable)}" if usable else "by reading the whole table: it has no index"
