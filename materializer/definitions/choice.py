"""Giving each view of a handler the best of its definitions that fits the database. `succession` ranks them."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import attrs

from materializer.definitions import succession
from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.inspection import Inspection, Inspector
from materializer.definitions.lookup import handler_named
from materializer.errors import Problem
from materializer.language import fingerprint
from materializer.language.syntax import Definitions, Handler, Input, View
from materializer.planning.dependencies import Resolve, tables_read
from materializer.planning.findings import Finding, finding
from materializer.planning.planner import TableDesign
from materializer.store.scripts import StoredDefinition, parse_stored_view, stored_form
from materializer.store.store import Store
from materializer.store.views import ViewRow, read_view_row


class _Candidate(NamedTuple):
    """A definition that may run, with the inputs that it needs if it is a stored one."""

    view: View
    inputs: tuple[Input, ...] = ()


@attrs.frozen
class Unadopted:
    """A file's definition of a view while another runs. `problem` is the warning that says why."""

    definition: StoredDefinition
    problem: Problem
    fits: bool


@attrs.frozen
class ViewChoice:
    """What the choice for one view was made from: its stored `row`, and a file that was read at `file_time`."""

    row: ViewRow
    file_time: float
    unadopted: Unadopted | None = None


@attrs.frozen
class Choice:
    """The outcome of `choose`. With `errors`, the handler cannot run."""

    plan: HandlerPlan
    views: Mapping[str, ViewChoice]
    findings: tuple[Finding, ...]
    errors: tuple[Problem, ...]

    @property
    def unadopted(self) -> dict[str, Problem]:
        """A warning for each view whose definition in the file is not the one that runs."""
        return {name: each.unadopted.problem for name, each in self.views.items() if each.unadopted}


async def choose(
    store: Store,
    inspector: Inspector,
    definitions: Definitions,
    name: str,
    pinned: Collection[str] = (),
    file_time: float = 0,
) -> Choice:
    """Chooses for the handler of this name, and writes nothing. By default, the file displaces no stored definition."""
    path = store.db.path
    handler = handler_named(definitions, name)
    views = [definitions.views[view] for view in handler.views]
    rows = {view.name: await read_view_row(store, view) for view in views}
    candidates = {
        view.name: await _candidates(view, rows[view.name], file_time, pinned=view.name in pinned) for view in views
    }
    unfit: dict[str, list[Problem]] = {}  # The errors of each view's best candidate, if it has given way.
    while True:
        composed = _composed(definitions, handler, [each[0] for each in candidates.values()], path)
        inspection = await inspector.inspect_for_mode(composed, [name])
        failing = _errors_by_view(inspection, composed.handlers[name], path)
        replaceable = [view for view, each in candidates.items() if view in failing and len(each) > 1]
        if not replaceable:
            break
        for view in replaceable:
            unfit.setdefault(view, failing[view])
            del candidates[view][0]

    def view_choice(view: View) -> ViewChoice:
        if composed.views[view.name] is view:
            return ViewChoice(rows[view.name], file_time)
        problem = unadopted_problem(view, unfit.get(view.name, []), pinned=view.name in pinned)
        unadopted = Unadopted(stored_form(view, handler, path), problem, fits=view.name not in unfit)
        return ViewChoice(rows[view.name], file_time, unadopted)

    errors = dict.fromkeys(each for view, own in failing.items() for each in unfit.get(view or "", own))
    choices = {view.name: view_choice(view) for view in views}
    return Choice(HandlerPlan.of(inspection, name, path), choices, inspection.findings, tuple(errors))


async def inspect_beside(
    inspector: Inspector, plan: HandlerPlan, view: View, inputs: tuple[Input, ...], design: TableDesign | None = None
) -> Inspection:
    """Inspects one more view, as if it were the only one of the planned handler."""
    composed = _composed(plan.definitions, plan.handler, [_Candidate(view, inputs)], plan.path)
    handler = attrs.evolve(composed.handlers[plan.handler.name], views=(view.name,))
    return await inspector.inspect_for_mode(Definitions({view.name: view}, {handler.name: handler}), design=design)


async def _candidates(view: View, row: ViewRow, file_time: float, *, pinned: bool) -> list[_Candidate]:
    own = StoredDefinition("", fingerprint(view))
    return [
        _Candidate(view) if each.fingerprint == own.fingerprint else _Candidate(*await parse_stored_view(each))
        for each in succession.ranked(own, row, file_time, pinned=pinned)
    ]


def _composed(definitions: Definitions, handler: Handler, chosen: Sequence[_Candidate], path: Resolve) -> Definitions:
    """The definitions with the chosen ones in.

    The handler gains the inputs that those need, and loses those that only the others did.
    """
    views = {**definitions.views, **{each.view.name: each.view for each in chosen}}
    read_before = {table for name in handler.views for table in tables_read(definitions.views[name], path)}
    read_now = {table for name in handler.views for table in tables_read(views[name], path)}
    kept = [item for item in handler.inputs if path(item.table) not in read_before - read_now]
    gained = {path(item.table): item for each in chosen for item in each.inputs}
    for item in kept:
        gained.pop(path(item.table), None)
    handler = attrs.evolve(handler, inputs=(*kept, *gained.values()))
    return Definitions(views, {**definitions.handlers, handler.name: handler})


def _errors_by_view(inspection: Inspection, handler: Handler, path: Resolve) -> dict[str | None, list[Problem]]:
    """The errors, by the view that they stop. That of an input counts against each view that reads it."""
    inputs = {item.position: path(item.table) for item in handler.inputs}
    views = inspection.definitions.views
    failing: dict[str | None, list[Problem]] = {}
    for found in (each for each in inspection.findings if each.is_error):
        table = inputs.get(found.problem.position) if found.problem.position else None
        readers: list[str | None] = [name for name in handler.views if table in tables_read(views[name], path)]
        for view in readers or [found.view]:
            failing.setdefault(view, []).append(found.problem)
    return failing


def unadopted_problem(view: View, errors: Sequence[Problem], *, pinned: bool = False) -> Problem:
    """The warning that this definition does not run. `errors` are its own, if it does not fit."""
    if errors:
        why = f"does not fit ({errors[0].message})"
    elif pinned:
        why = "waits for a rebuild to end"
    else:
        why = "has been replaced by another, or is yet to be adopted"
    if pinned:
        fix = "wait for the rebuild, or cancel it"
    else:
        fix = "adopt it with `materializer setup` or `materializer rebuild start`"
    message = f"this definition of {view.name} {why}, so the stored one runs"
    return attrs.evolve(finding("definition-pending", view.position, message, fix).problem, view=view.name)
