"""`TracedView`: a view's parts, and the levels that they read."""

from collections.abc import Mapping

import attrs

from materializer.language.sql.branches import Grouping, Windowing
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.groups.recomputed_plan import RecomputedPlan
from materializer.planning.groups.recomputing import totals_select
from materializer.planning.joins.plan import as_join_plan
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.traced.parts import TracedPart
from materializer.planning.traced.wording import Wording
from materializer.planning.windows.plan import WindowPlan
from materializer.planning.yql import Query


@attrs.frozen(eq=False)
class TracedStep:
    """Some parts, and the `plan` that stores their rows. The members of a view with RECOMPUTE have none.

    `depth` grows towards the view's own step.
    """

    parts: tuple[TracedPart, ...]
    plan: ViewPlan | None
    depth: int


@attrs.frozen(eq=False)
class TracedLevel:
    """A level's members, and the table of its result. That is stored by a `plan`, or else given by a `query`."""

    members: TracedStep
    table: Table
    plan: GroupPlan | WindowPlan | None
    query: Query | None = None


@attrs.frozen
class TracedView:
    """`levels` are by the names under which parts read their results, each after those that it reads."""

    last: TracedStep
    levels: Mapping[str, TracedLevel]

    @property
    def steps(self) -> list[TracedStep]:
        return [*(level.members for level in self.levels.values()), self.last]


def traced_view(plan: ViewPlan, most: int) -> TracedView:
    if isinstance(plan, RecomputedPlan):
        return _recomputed(plan, most)
    results = [(members, result) for members, result in plan.levels if isinstance(result, GroupPlan | WindowPlan)]
    wording = Wording(plan.view, {result.level.table_name: _source(result) for _, result in results})
    levels = {
        result.level.table_name: TracedLevel(_step(members, wording, depth), result.target, result)
        for depth, (members, result) in enumerate(results)
    }
    return TracedView(_step(plan, wording, len(levels)), levels)


def _source(result: GroupPlan | WindowPlan) -> Grouping | Windowing:
    return result.level.grouping if isinstance(result, GroupPlan) else result.level.windowing


def _step(plan: ViewPlan, wording: Wording, depth: int) -> TracedStep:
    joins = as_join_plan(plan)
    places = {member.part: (route, member.claim.unit) for route in joins.routes for member in route.members}
    return TracedStep(
        tuple(TracedPart(part, plan.columns, wording, *places[part]) for part in joins.parts), plan, depth
    )


def _recomputed(plan: RecomputedPlan, most: int) -> TracedView:
    part = plan.part
    [route] = plan.routes
    wording = Wording(plan.view, {part.level.table_name: part.level.grouping})
    members = TracedPart(part.members, part.design.members.table.columns, wording, None, ())
    totals = totals_select(part.level, part.design, substitutes=members.substitutes)
    level = TracedLevel(
        TracedStep((members,), None, 0),
        part.over_whole_key.main.table,
        None,
        members.over_rows(totals, tuple(members.tables), most),
    )
    last = TracedPart(part.over_whole_key, plan.columns, wording, route, route.members[0].claim.unit)
    return TracedView(TracedStep((last,), plan, 1), {part.level.table_name: level})
