"""Plans as text for people to read."""

from collections.abc import Callable, Iterable

from materializer.config import ViewSettings
from materializer.planning import ddl
from materializer.planning.clock.plan import clock_of
from materializer.planning.ddl import table_options
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.plan import as_join_plan
from materializer.planning.plan import Statement, ViewPlan
from materializer.planning.yql import quote

_RULE = "-" * 55


def _comment(text: str) -> str:
    return "\n".join(f"-- {line}" for line in text.splitlines())


def _query(part: BoundPart) -> str:
    return part.select(f"{part.raw_yql(name)} AS {quote(name)}" for name in part.outputs)


def view_sections(plan: ViewPlan) -> list[str]:
    sections = [_comment(f"View {plan.name}")]
    if not plan.target.awaits_setup:
        sections.append(_comment(f"Its table exists:\n{ddl.create_table(plan.target, {})}"))
    statements = [*_helper_statements(plan), *plan.statements()]
    return sections + [f"{_comment(f'To {each.purpose}:')}\n{each.query.text}" for each in statements]


def _helper_statements(plan: ViewPlan) -> list[Statement]:
    clock = clock_of(plan)
    return [*(clock.statements() if clock else ()), *(each for step in plan.helpers for each in step.statements())]


def _helper_sections(plan: ViewPlan, *, queries: bool) -> list[tuple[str, str]]:
    if queries:
        return [(f"To {each.purpose}", each.query.text) for each in _helper_statements(plan)]
    options = table_options(ViewSettings())
    return [(f"Helper table DDL, {each.role}", ddl.create_table(each.table, options)) for each in plan.helper_tables]


def in_java_form(plans: Iterable[ViewPlan], settings: Callable[[str], ViewSettings], *, queries: bool) -> str:
    """The headings and order of the Java tool's SQL and SQL_DEBUG modes, which users' scripts may look for."""
    lines = []
    parts = [(plan, part) for plan in map(as_join_plan, plans) for part in plan.parts]
    for plan, part in sorted(parts, key=lambda pair: (pair[0].name.lower(), pair[1].part.alias.lower())):
        if queries:
            sections = [(f"To {each.purpose}", each.query.text) for each in plan.statements(part)]
        else:
            view = f"CREATE VIEW {quote(plan.name)} WITH (security_invoker = TRUE) AS\n{_query(part)};"
            table = ddl.create_table(plan.target, table_options(settings(plan.name)))
            sections = [("Equivalent view DDL", view), ("Destination table DDL", table)]
        if part is plan.parts[0]:
            sections += _helper_sections(plan, queries=queries)
        lines += [_RULE, f"*** Target: {plan.name} AS {part.part.alias}", _RULE]
        for title, text in sections:
            lines += [f"  ** {title}:", "", text, ""]
    return "\n".join(lines) + "\n"
