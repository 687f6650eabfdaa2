"""Reading the server's own plans, which show whether a hot query stays a look-up on that release of YDB."""

from collections.abc import Iterable, Iterator

import msgspec

from materializer.planning.access import best_access
from materializer.planning.findings import Finding, finding
from materializer.planning.plan import Statement, ViewPlan


class _Read(msgspec.Struct):
    type: str = ""
    lookup_by: list[object] = []
    scan_by: list[object] = []

    @property
    def is_scan(self) -> bool:
        """A look-up by a prefix of the key may be called a scan too, but it names no range, or names the prefix."""
        return self.type == "FullScan" or (self.type == "Scan" and bool(self.scan_by) and not self.lookup_by)


class _TableAccess(msgspec.Struct):
    name: str = ""
    reads: list[_Read] = []


class _ServerPlan(msgspec.Struct):
    tables: list[_TableAccess] = []


def scanned_tables(server_plan: str) -> list[str]:
    """The paths of the tables that the plan reads whole or by ranges, through an index or not.

    A plan in a form that this does not know shows none; `doctor` tells whether that is so.
    """
    try:
        tables = msgspec.json.decode(server_plan, type=_ServerPlan).tables
    except msgspec.DecodeError:
        return []
    scanned = [each.name for each in tables if any(read.is_scan for read in each.reads)]
    return list(dict.fromkeys(map(_table_of, scanned)))


def _table_of(path: str) -> str:
    return path.rsplit("/", 2)[0] if path.endswith("/indexImplTable") else path


def _lacking_an_index(plan: ViewPlan) -> set[str]:
    """The tables whose scans another problem already reports."""
    accesses = [step.access for walk in plan.walks for step in walk.steps]
    paths = set()
    for member in (member for route in plan.routes for member in route.members):
        joins = member.part.joins.values()
        accesses += [best_access(join.table, join.columns if join.source.on else member.claim.unit) for join in joins]
        if member.claim.index_wanted:
            paths.add(plan.target.path)
        if not member.claim.unit:
            paths.add(member.part.main.table.path)
    return paths | {access.table.path for access in accesses if not access.complete}


def check_scans(plan: ViewPlan, server_plans: Iterable[tuple[Statement, str]]) -> Iterator[Finding]:
    reported = _lacking_an_index(plan)
    for statement, server_plan in server_plans:
        for path in scanned_tables(server_plan):
            if path not in reported:
                reported.add(path)
                message = f"by the server's plan, each query that will {statement.purpose} scans the table {path}"
                fix = (
                    "join it by columns of one type that start its key or an index; `materializer sql` shows the query"
                )
                yield finding("table-scan", plan.view.position, message, fix)
