"""From what was found of a file's views to each one's action, reason, statements and rows. No I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from materializer.definitions.inspection import Inspection
from materializer.definitions.setup_steps import SetupStep
from materializer.deployment.machine import Deployment, Script, as_deployed
from materializer.errors import Position, Problem
from materializer.language.syntax import View
from materializer.operations.plan_model import Action, Change
from materializer.operations.plan_rebuilds import NeededRebuild
from materializer.operations.plan_standing import Standing
from materializer.planning import ddl
from materializer.planning.dependencies import Resolve, tables_read
from materializer.planning.findings import Finding, finding, of_view
from materializer.planning.outputs import output_names
from materializer.planning.schema import Table
from materializer.planning.yql import quote

_NEEDS = {
    "missing-view-column": "a column",
    "missing-helper-table": "helper tables",
    "missing-feed": "a feed",
    "missing-consumer": "a consumer",
    "feed-without-old-images": "a feed with old images",
}

KnownRows = Mapping[str, int]
"""By name, the rows of the views whose tables are filled and stay as they are."""


@attrs.frozen
class Verdict:
    """A view's action with its reason, and whether the view is then scanned."""

    action: Action
    reason: str
    scans: bool = True
    under_way: bool = False


def verdict_on(standing: Standing, needed: NeededRebuild | None, findings: Sequence[Finding], path: Resolve) -> Verdict:
    """`findings` are those whose DDL is counted as this view's."""
    if standing.table is None:
        return Verdict(Action.CREATE, "it has no table")
    also = ["its rebuild to another definition is cancelled"] if standing.cancels_its_rebuild else []
    if needed and not standing.keeps_its_rebuild:
        also += [f"it begins after the swap of {', '.join(needed.after)}"] if needed.after else []
        return Verdict(Action.REBUILD, "; ".join([needed.reason, *also]))

    source = standing.lister.handler if standing.lister else standing.state.last_keeper
    moves = [f"it goes from the handler {source} to {standing.handler.name}"]
    moves = moves if source not in (None, standing.handler.name) else []
    needs = dict.fromkeys(_NEEDS.get(each.problem.code, "an index") for each in findings)
    lacks = [f"it needs {', '.join(needs)}"] if needs else []
    is_scanned = bool(needs.keys() - {"an index"})
    if not standing.keeps_its_rebuild and (standing.state.intended != standing.fingerprint or also):
        if standing.earlier is None and standing.view.sql:
            return Verdict(Action.CHANGE_IN_PLACE, "; ".join(["its table exists, and is scanned", *lacks]))
        if standing.earlier is None:
            reason = "its table exists, and is taken as it is"
            return Verdict(Action.CHANGE_IN_PLACE, "; ".join([reason, *lacks]), is_scanned)
        reasons = [_redefinition(standing.earlier, standing), *also, *moves]
        return Verdict(Action.CHANGE_IN_PLACE, "; ".join(reasons), standing.is_redefined or is_scanned)
    if moves:
        return Verdict(Action.MOVE, moves[0])
    inputs = list(_input_changes(standing, path))
    if inputs or lacks:
        return Verdict(Action.CHANGE_IN_PLACE, "; ".join([*inputs, *lacks]), bool(inputs) or is_scanned)
    going_on = _under_way(standing)
    return Verdict(Action.NOTHING, going_on or "it is deployed as the file has it", False, going_on is not None)


def _redefinition(earlier: View, standing: Standing) -> str:
    if not standing.is_redefined:
        return "it goes back to its built definition"
    added = [name for name in output_names(standing.view) if name not in output_names(earlier)]
    return f"its definition changes, and adds {', '.join(added)}" if added else "its definition changes"


def _input_changes(standing: Standing, path: Resolve) -> Iterator[str]:
    """How the ways by which changes reach the view differ from the deployed ones."""
    script = standing.lister
    if script is None:
        yield f"the handler {standing.handler.name} takes it up"
        return
    if script.consumer != standing.handler.consumer:
        yield f"its consumer changes to {standing.handler.consumer}"
    read = tables_read(standing.view, path)
    deployed = {path(item.table): item for item in script.inputs if standing.place in item.read_by}
    for item in (each for each in standing.handler.inputs if path(each.table) in read):
        before = deployed.pop(path(item.table), None)
        if before is None:
            yield f"the INPUT {item.table} is new"
        elif before.batch != item.batch or before.feed not in (item.feed, f"{item.feed}_images"):
            yield f"the INPUT {item.table} changes"
    yield from (f"the INPUT {item.table} is removed" for table, item in deployed.items() if table in read)


def _under_way(standing: Standing) -> str | None:
    if standing.rebuild and standing.rebuilding:
        subject = "its rebuild" if standing.is_being_rebuilt else "a rebuild to another definition"
        return f"{subject} is under way: {standing.rebuild.rebuild.phase}"
    if not standing.is_built:
        return "it is deployed, and its handler's owner is yet to take it up"
    if not standing.row.scans.filled:
        return "it is still being filled"
    if standing.state.keeper != standing.handler.name:
        return f"it moves to the handler {standing.handler.name} once that has an owner"
    return None


def differs(state: Deployment, script: Script) -> bool:
    """Whether deploying a script would change its handler."""
    if (deployed := state.scripts.get(script.handler)) is None:
        return True
    if state.only_adds(script):
        return as_deployed(state, script) != deployed
    return (deployed.consumer, set(deployed.inputs), deployed.views) != (
        script.consumer,
        set(script.inputs),
        script.views,
    )


def findings_by_view(
    findings: Iterable[Finding], standings: Mapping[str, Standing], path: Resolve
) -> dict[str | None, list[Finding]]:
    """The findings that have DDL, each under one view. That of an input goes to a reader: a new one, if any is."""
    by_novelty = sorted(standings.values(), key=lambda each: each.state.intended == each.fingerprint)
    readers: dict[object, str] = {}
    for standing in by_novelty:
        for item in standing.handler.inputs:
            if path(item.table) in tables_read(standing.view, path):
                readers.setdefault(item.position, standing.view.name)
    found: dict[str | None, list[Finding]] = {}
    seen: set[tuple[str | None, tuple[str, ...]]] = set()
    for each in findings:
        if each.ddl and (each.destination, each.ddl) not in seen:
            seen.add((each.destination, each.ddl))
            found.setdefault(each.view or readers.get(each.problem.position), []).append(each)
    return found


def blocked_views(inspection: Inspection, standings: Mapping[str, Standing], path: Resolve) -> dict[str, list[Problem]]:
    """The errors that no DDL mends, by view, as far as they concern only views that the file leaves as they are built.

    Such a view blocks only itself, so it must not stand in the way of a deploy, or of a pod's start.
    """
    blocked: dict[str, list[Problem]] = {}
    for found in (each for each in inspection.findings if each.is_error and not each.ddl):
        concerned = [
            each
            for name, each in standings.items()
            if name == found.view or (not found.view and _has_input_at(each, found.problem.position, path))
        ]
        if all(each.is_built and not any(_input_changes(each, path)) for each in concerned):
            for each in concerned:
                blocked.setdefault(each.view.name, []).append(found.problem)
    return blocked


def _has_input_at(standing: Standing, position: Position | None, path: Resolve) -> bool:
    read = tables_read(standing.view, path)
    return any(item.position == position and path(item.table) in read for item in standing.handler.inputs)


def consumers_until_moves(
    standings: Mapping[str, Standing], state: Deployment, inspection: Inspection, path: Resolve
) -> Iterator[Finding]:
    """The consumers that a view's old handler lacks, to run its new definition until the new handler has an owner."""
    for name, standing in standings.items():
        keeper = state.scripts.get(standing.state.keeper or "")
        handler = inspection.definitions.handlers[standing.handler.name]
        if keeper is None or keeper.handler == handler.name or not standing.is_redefined:
            continue
        consumer = keeper.consumer
        if keeper.handler in inspection.definitions.handlers:
            consumer = inspection.definitions.handlers[keeper.handler].consumer
        for item in handler.inputs:
            topic = inspection.topics.get(item)
            is_read = not item.batch and path(item.table) in tables_read(standing.view, path)
            if is_read and consumer != handler.consumer and (topic is None or consumer not in topic.consumers):
                message = f"the handler {keeper.handler} keeps {name} until it has moved, and lacks a consumer for that"
                statement = ddl.add_consumer(path(item.table), item.feed, consumer)
                yield from of_view(name, [finding("missing-consumer", item.position, message, ddl=[statement])])


def statements_of(findings: Iterable[Finding]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(SetupStep(each.destination, text)) for each in findings for text in each.ddl))


def rows_to_scan(name: str, inspection: Inspection, known: KnownRows, seen: tuple[str, ...] = ()) -> int:
    if name in seen or (plan := inspection.plans.get(name)) is None:
        return 0
    return sum(_rows_in(table, inspection, known, (*seen, name)) for table in plan.dependencies.unit_tables)


def rows_to_index(statements: Iterable[str], inspection: Inspection, known: KnownRows) -> int:
    indexed = (table for each in statements for table in inspection.tables.values() if adds_index(each, table.path))
    return sum(_rows_in(table, inspection, known) for table in indexed)


def _rows_in(table: Table, inspection: Inspection, known: KnownRows, seen: tuple[str, ...] = ()) -> int:
    """An estimate. A view's table may be yet to be filled, so it counts for as many rows as its own scan reads."""
    view = next((name for name, plan in inspection.plans.items() if plan.target is table), None)
    if view is None:
        return table.estimated_rows or 0
    return known[view] if view in known else rows_to_scan(view, inspection, known, seen)


def adds_index(statement: str, table_path: str) -> bool:
    return statement.startswith(f"ALTER TABLE {quote(table_path)} ADD INDEX ")


def dependents_of(place: str, views: Mapping[str, View], path: Resolve) -> tuple[str, ...]:
    """The views that read the one at this place, directly or through others."""
    found: dict[str, None] = {}
    tables = [place]
    for table in tables:
        for name, view in views.items():
            if name not in found and path(name) != place and table in tables_read(view, path):
                found[name] = None
                tables += [] if view.destination else [path(name)]
    return tuple(found)


def unchanged(views: Iterable[str], reason: str) -> list[Change]:
    return [Change(name, Action.NOTHING, reason) for name in views]
