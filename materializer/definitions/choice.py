"""Which definition runs: the one that `setup` asked for, the file's, or the one that the table was built from."""

from collections.abc import Collection, Iterable, Mapping

import attrs

from materializer.definitions.inspection import Design, Inspection, inspect
from materializer.errors import ConfigError, DefinitionError, Problem
from materializer.health import log
from materializer.language import fingerprint
from materializer.language.syntax import Definitions, Handler, Input, View
from materializer.planning.findings import Finding, finding, of_view, suggestion
from materializer.planning.handler_checks import tables_read
from materializer.planning.transactions import check_shared
from materializer.store.context import Context
from materializer.store.scripts import parse_stored, stored_script
from materializer.store.views import StoredDefinition, ViewRow, view_store

_Candidate = tuple[View, tuple[Input, ...]]


@attrs.frozen
class Choice:
    """`pending` has a warning for each view whose definition in the file is not the one that runs.

    `files` are those definitions, and `misfits` names the ones that do not fit. `file_time` is when the file was read.
    """

    handler: Handler
    inspection: Inspection
    rows: Mapping[str, ViewRow]
    errors: tuple[Problem, ...]
    pending: Mapping[str, Problem]
    files: Mapping[str, StoredDefinition]
    misfits: Collection[str]
    file_time: float


def handler_named(definitions: Definitions, name: str) -> Handler:
    if name not in definitions.handlers:
        known = f" The handlers are: {', '.join(definitions.handlers) or 'none'}."
        raise ConfigError(f"There is no handler {name}.{suggestion(name, definitions.handlers) or known}")
    return definitions.handlers[name]


async def inspect_for_mode(
    context: Context, definitions: Definitions, handlers: Collection[str] | None = None, design: Design | None = None
) -> Inspection:
    """An inspection that also refuses what the configured mode cannot keep right."""
    inspection = await inspect(context, definitions, handlers, design)
    if not context.settings.shared:
        return inspection
    refusals = [each for plan in inspection.plans.values() for each in check_shared(plan)]
    return attrs.evolve(inspection, findings=(*inspection.findings, *refusals))


def script_of(definitions: Definitions, handler: Handler) -> str:
    return stored_script([definitions.views[name] for name in handler.views], handler)


def stored_form(context: Context, view: View, handler: Handler) -> StoredDefinition:
    read = tables_read(view, context.db.path)
    inputs = tuple(item for item in handler.inputs if context.db.path(item.table) in read) or handler.inputs
    text = stored_script([view], attrs.evolve(handler, views=(view.name,), inputs=inputs))
    return StoredDefinition(text, fingerprint(view))


async def _candidate(stored: StoredDefinition) -> _Candidate:
    definitions = await parse_stored(stored.text)
    [view], [handler] = definitions.views.values(), definitions.handlers.values()
    return view, handler.inputs


def is_replaced(view: View, row: ViewRow) -> bool:
    return row.record is not None and fingerprint(view) in {old.fingerprint for old in row.record.replaced}


def outranks_wanted(mark: str, row: ViewRow, file_time: float) -> bool:
    """Whether this definition was put forward after `setup` asked for another."""
    if row.wanted is None or row.record is None or file_time <= row.wanted.at:
        return False
    known = (*row.wanted.with_displaced, row.record.definition, *row.record.replaced, *row.record.misfits)
    return all(each.fingerprint != mark for each in known)


async def _candidates(view: View, row: ViewRow, pinned: bool, file_time: float) -> list[_Candidate]:
    """Best first. A replaced definition comes last, so that old and new pods do not flip a view back and forth."""
    own, current = StoredDefinition("", fingerprint(view)), row.record.definition if row.record else None
    is_older = is_replaced(view, row) or (row.record is not None and file_time <= row.record.as_of)
    if current and own.fingerprint.startswith(f"{current.fingerprint}+") and not is_replaced(view, row):
        is_older = is_older and not file_time  # An owner that knows no options has dropped them from the record.
    order = [row.wanted, current, own] if is_older else [row.wanted, own, current]
    if not is_older and outranks_wanted(own.fingerprint, row, file_time):
        order = [own, row.wanted, current]
    if pinned:
        order = [current or own]
    distinct = {stored.fingerprint: stored for stored in order if stored}
    return [(view, ()) if mark == own.fingerprint else await _candidate(each) for mark, each in distinct.items()]


def _composed(context: Context, definitions: Definitions, handler: Handler, chosen: list[_Candidate]) -> Definitions:
    """The handler gains the inputs that the chosen definitions need, and loses those that only the others did."""
    path, views = context.db.path, {**definitions.views, **{view.name: view for view, _ in chosen}}
    before, after = (
        {p for name in handler.views for p in tables_read(each[name], path)} for each in (definitions.views, views)
    )
    kept = [item for item in handler.inputs if path(item.table) not in before - after]
    extra = {path(item.table): item for _, needed in chosen for item in needed}
    for item in kept:
        extra.pop(path(item.table), None)
    return Definitions(
        views, {**definitions.handlers, handler.name: attrs.evolve(handler, inputs=(*kept, *extra.values()))}
    )


def _errors_by_view(context: Context, inspection: Inspection, handler: Handler) -> dict[str | None, list[Problem]]:
    """The error of an input counts against each view that reads it."""
    inputs, views = (
        {item.position: context.db.path(item.table) for item in handler.inputs},
        inspection.definitions.views,
    )
    failing: dict[str | None, list[Problem]] = {}
    for found in inspection.findings:
        table = inputs.get(found.problem.position) if found.problem.position else None
        readers = [name for name in handler.views if table in tables_read(views[name], context.db.path)]
        at_fault: list[str | None] = [*readers] or [found.view]
        for view in at_fault if found.is_error else ():
            failing.setdefault(view, []).append(found.problem)
    return failing


async def choose(
    context: Context, definitions: Definitions, name: str, pinned: Collection[str] = (), file_time: float = 0
) -> Choice:
    """Gives each view of a handler the best of its definitions that fits the database. It writes nothing.

    A file that was read before the stored definition was put forward does not displace it, and by default none does.
    """
    handler = handler_named(definitions, name)
    views = [definitions.views[view] for view in handler.views]
    rows = {view.name: await (await view_store(context, view.name, view.destination)).read() for view in views}
    options = {view.name: await _candidates(view, rows[view.name], view.name in pinned, file_time) for view in views}
    misfits: dict[str, list[Problem]] = {}
    while True:
        composed = _composed(context, definitions, handler, [each[0] for each in options.values()])
        inspection = await inspect_for_mode(context, composed, [name])
        failing = _errors_by_view(context, inspection, composed.handlers[name])
        replaceable = [view for view, each in options.items() if view in failing and len(each) > 1]
        if not replaceable:
            break
        for view in replaceable:
            misfits.setdefault(view, failing[view])
            del options[view][0]
    errors = tuple(dict.fromkeys(each for view, own in failing.items() for each in misfits.get(view or "", own)))
    pending = {
        view.name: pending_problem(view, misfits.get(view.name, []), pinned=view.name in pinned)
        for view in views
        if composed.views[view.name] is not view
    }
    files = {view: stored_form(context, definitions.views[view], handler) for view in pending}
    inspected = inspection.definitions.handlers[name]
    return Choice(inspected, inspection, rows, errors, pending, files, files.keys() & misfits, file_time)


async def inspect_beside(
    context: Context, choice: Choice, view: View, inputs: tuple[Input, ...], design: Design | None = None
) -> Inspection:
    """Inspects one more view, as if it were the only one of the chosen handler."""
    composed = _composed(context, choice.inspection.definitions, choice.handler, [(view, inputs)])
    handler = attrs.evolve(composed.handlers[choice.handler.name], views=(view.name,))
    return await inspect_for_mode(context, Definitions({view.name: view}, {handler.name: handler}), design=design)


async def with_shadow(context: Context, choice: Choice, view: View, inputs: tuple[Input, ...]) -> Choice:
    """The choice with the plan and the inputs of a view that is not among its handler's own."""
    old, new = choice.inspection, await inspect_beside(context, choice, view, inputs)
    if new.errors:
        raise DefinitionError(new.errors)
    handler = attrs.evolve(choice.handler, inputs=new.definitions.handlers[choice.handler.name].inputs)
    definitions = attrs.evolve(old.definitions, handlers={**old.definitions.handlers, handler.name: handler})
    # What the handler's own plans were made from stands, so that a change since then is noticed.
    inspection = Inspection(
        definitions, old.findings, new.plans | old.plans, new.tables | old.tables, new.topics | old.topics
    )
    row = await (await view_store(context, view.name, view.destination)).read()
    return attrs.evolve(choice, handler=handler, inspection=inspection, rows={**choice.rows, view.name: row})


def pending_problem(view: View, misfits: list[Problem], *, pinned: bool = False) -> Problem:
    why = "waits for a rebuild to end" if pinned else "has been replaced by another, or is yet to be adopted"
    why = f"does not fit ({misfits[0].message})" if misfits else why
    message = f"this definition of {view.name} {why}, so the stored one runs"
    fix = "adopt it with `materializer setup` or `materializer rebuild start`"
    fix = "wait for the rebuild, or cancel it" if pinned else fix
    return attrs.evolve(finding("definition-pending", view.position, message, fix).problem, view=view.name)


async def check_kept_rows(view: View, row: ViewRow) -> list[Finding]:
    """A warning if the view's table was built with SKIP_DELETES, and this definition is without."""
    if view.skip_deletes or row.record is None or row.record.definition.fingerprint == fingerprint(view):
        return []
    built_from, _ = await _candidate(row.record.definition)
    if not built_from.skip_deletes:
        return []
    message = f"{view.name} was built with SKIP_DELETES and this definition lacks it, so its scan deletes the kept rows"
    fix = "put OPTIONS SKIP_DELETES 'true' back, or copy the rows first"
    return list(of_view(view.name, [finding("skip-deletes-removed", view.position, message, fix)]))


def log_warnings(context: Context, subject: str, findings: Iterable[Finding], also: Collection[str] = ()) -> None:
    """Each once, however often the handler starts again. `also` are the codes of notes that count as warnings."""
    for problem in (found.problem for found in findings):
        if (problem.severity == "warning" or problem.code in also) and (subject, problem.message) not in context.warned:
            context.warned.add((subject, problem.message))
            log.warning("%s: %s", subject, problem)


async def note_doubts(context: Context, inspection: Inspection) -> None:
    """A column that is dropped and added again has lost its values, and no feed says so."""
    codes = ("unknown-column", "missing-view-column", "bad-expression")
    for name in {found.view for found in inspection.findings if found.view and found.problem.code in codes}:
        view = inspection.definitions.views[name]
        store = await view_store(context, name, view.destination)
        row = await store.read()
        if row.record and row.record.definition.fingerprint == fingerprint(view) and not row.doubt:
            await store.set(doubt="a column that it uses was missing")
