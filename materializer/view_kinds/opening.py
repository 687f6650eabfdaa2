"""From a plan to the routes of its kind. A new kind of view is added here."""

from materializer.database import Database
from materializer.database.paging import reader
from materializer.planning.groups.ordered_members import MembersPlan
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.groups.recomputed_plan import RecomputedPlan
from materializer.planning.joins.plan import as_join_plan
from materializer.planning.plan import ViewPlan
from materializer.planning.windows.plan import WindowPlan
from materializer.view_kinds.groups.routes import group_routes
from materializer.view_kinds.joins.recomputed import RecomputedRoute
from materializer.view_kinds.joins.route import JoinRoute
from materializer.view_kinds.joins.sorted_members import SortedMembersRoute
from materializer.view_kinds.protocol import Route, ViewReader
from materializer.view_kinds.windows.route import WindowRoute


def routes_of(plan: ViewPlan) -> list[Route]:
    if isinstance(plan, GroupPlan):
        return group_routes(plan)
    if isinstance(plan, RecomputedPlan):
        return [RecomputedRoute(plan)]
    if isinstance(plan, WindowPlan):
        return [WindowRoute(plan)]
    if isinstance(plan, MembersPlan) and plan.sorts:
        return [SortedMembersRoute(plan, each) for each in plan.routes]
    join_plan = as_join_plan(plan)
    return [JoinRoute(each, join_plan.partner_checks[each]) for each in join_plan.routes]


def view_reader(plan: ViewPlan, sources_db: Database, table_db: Database, query_seconds: float) -> ViewReader:
    sources = reader(sources_db, query_seconds)
    table = reader(table_db, query_seconds)
    helpers = [view_reader(step, sources_db, sources_db, query_seconds) for step in plan.helpers]
    return ViewReader(
        plan, routes_of(plan), sources_db, table_db, sources, table, sources, query_seconds, helpers=helpers
    )
