"""Giving each view of a handler the best of its definitions that fits the database. The deployment ranks them."""

from collections.abc import Collection, Mapping, Sequence

import attrs

from materializer.database import TransientError
from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.inspection import Inspection, Inspector
from materializer.deployment import advice, machine
from materializer.deployment.assembly import Version, beside_file, handler_with, version_of, with_inputs
from materializer.deployment.machine import Proposer, Script, ViewState
from materializer.deployment.stored import FileScripts, place_of
from materializer.deployment.table import Observed, preview
from materializer.errors import ConfigError, DatabaseError, DefinitionError, MaterializerError, Problem, as_one_error
from materializer.language import fingerprint
from materializer.language.fingerprints import text_fingerprint
from materializer.language.syntax import Definitions, Input, View
from materializer.planning.dependencies import Resolve, tables_read
from materializer.planning.findings import Finding, finding
from materializer.planning.planner import TableDesign
from materializer.store.store import Store
from materializer.store.views import ViewRow


@attrs.frozen
class ViewChoice:
    """What the choice for one view was made from, and came to.

    Attributes:
        ends_request: Whether the column `wanted` is answered by this choice, or asks for what has been retired.
        unadopted: The warning that says why, if the file's definition is not the one that runs.
    """

    row: ViewRow
    ends_request: bool = False
    unadopted: Problem | None = None


@attrs.frozen
class Choice:
    """The definitions that a handler's views are to run.

    Attributes:
        blocked: By view, why it cannot run. Unless the choice is for running, the plan still has what it can of them.
        tried: The definitions that the `findings` are about, with those of blocked views.
        handler_errors: The errors that stop every view.
        unfit: By fingerprint, the error of each definition that has given way.
    """

    plan: HandlerPlan
    views: Mapping[str, ViewChoice]
    findings: tuple[Finding, ...]
    tried: Definitions
    blocked: Mapping[str, MaterializerError]
    handler_errors: tuple[Problem, ...]
    unfit: Mapping[str, str]

    @property
    def unadopted(self) -> dict[str, Problem]:
        """A warning for each view whose definition in the file is not the one that runs."""
        return {name: each.unadopted for name, each in self.views.items() if each.unadopted}

    def error(self, views: Collection[str]) -> MaterializerError | None:
        """What keeps any of these views from running."""
        errors = [error for name, error in self.blocked.items() if name in views]
        return as_one_error([DefinitionError(self.handler_errors), *errors] if self.handler_errors else errors)

    def check_can_run(self, view: str) -> None:
        if error := self.error([view]):
            raise error
        if view not in self.views:
            raise ConfigError(f"The handler {self.plan.handler.name} does not keep {view}")


@attrs.frozen(kw_only=True)
class Chooser:
    """The maker of choices for one handler. It writes nothing.

    Attributes:
        file: This process's definitions. They are proposed only if it `is_service`.
    """

    inspector: Inspector
    path: Resolve
    file: Definitions
    handler: str
    is_service: bool = False

    async def choose(
        self,
        observed: Observed,
        *,
        pinned: Collection[str] = (),
        held: Mapping[str, MaterializerError] | None = None,
        for_running: bool = False,
    ) -> Choice:
        """`pinned` views keep their built definitions, and `held` ones are blocked with no look at them.

        A choice `for_running` leaves the blocked views out of its plan, with the inputs that only they read.
        """
        script = observed.state.scripts.get(self.handler) or Script(self.handler, None, "", (), {})
        elimination = _Elimination(dict(held or {}))
        for place in observed.state.kept_by(self.handler):
            await self._enter(elimination, observed, script, place, pinned)
        findings: dict[Finding, None] = {}
        tried: dict[str, View] = {}
        while True:
            inspection = await self._inspect(elimination, script)
            failing = _errors_by_view(inspection, self.handler, self.path)
            if elimination.drop_unfit(failing):
                continue
            findings |= dict.fromkeys(inspection.findings)
            tried = {**inspection.definitions.views, **tried}
            if not elimination.block(failing, remove=for_running):
                break
        views = {
            name: self._view_choice(observed, versions[0], elimination)
            for name, versions in elimination.versions.items()
        }
        plan = HandlerPlan.of(inspection, self.handler, self.path)
        unfit = {each: problems[0].message for each, problems in elimination.unfit.items()}
        handler_errors = tuple(failing.get(None, ()))
        return Choice(plan, views, tuple(findings), Definitions(tried, {}), elimination.blocked, handler_errors, unfit)

    async def _enter(
        self, elimination: "_Elimination", observed: Observed, script: Script, place: str, pinned: Collection[str]
    ) -> None:
        """Adds a view with its candidates, or blocks it if it has none that this process can read."""
        name = observed.stored.addresses[place].name
        if error := observed.unreachable.get(place):
            elimination.blocked.setdefault(name, error)
        if name in elimination.blocked:
            return
        own = fingerprint(self.file.views[name]) if self.is_service and name in self.file.views else None
        error = ConfigError(f"{name} has no definition that may run: deploy one with `materializer apply`")
        versions = []
        for each in machine.candidates(observed.state.view(place), own, pinned=name in pinned):
            try:
                versions.append(await version_of(observed.stored, script, place, each, self.file))
            except DefinitionError as refusal:
                elimination.unfit[each] = refusal.problems
                error = ConfigError(f"the stored definition of {name} needs a newer release: {refusal}")
        if versions:
            elimination.versions[name] = versions
        else:
            elimination.blocked[name] = error

    async def _inspect(self, elimination: "_Elimination", script: Script) -> Inspection:
        """Inspects each view's best remaining definition. One that cannot even be looked at is blocked."""
        while True:
            versions = [each[0] for each in elimination.versions.values()]
            handler = handler_with(script, versions, self.file, self.path)
            definitions = beside_file(handler, versions, self.file, self.path)
            if not versions:
                return Inspection(definitions, (), {}, {}, {})
            try:
                return await self.inspector.inspect_for_mode(definitions, [self.handler])
            except (ConfigError, DatabaseError) as error:
                if isinstance(error, TransientError) or not await self._block_unreadable(elimination):
                    raise

    async def _block_unreadable(self, elimination: "_Elimination") -> bool:
        """Blocks the views whose tables this process may not read, and says whether there were any."""
        before = len(elimination.versions)
        for name, versions in list(elimination.versions.items()):
            try:
                await self.inspector.inspect_view(versions[0].view)
            except (ConfigError, DatabaseError) as error:
                if isinstance(error, TransientError):
                    raise
                elimination.blocked[name] = error
                del elimination.versions[name]
        return len(elimination.versions) < before

    def _view_choice(self, observed: Observed, chosen: Version, elimination: "_Elimination") -> ViewChoice:
        place = place_of(chosen.view, self.path)
        state = observed.state.view(place)
        row = observed.observations[place].row
        is_pending = row.wanted is not None and row.wanted.fingerprint == state.proposed_by(Proposer.DEPLOY)
        is_chosen = row.wanted is not None and row.wanted.fingerprint == chosen.fingerprint
        ends_request = row.wanted is not None and (is_chosen or not is_pending or _outranks_deploy(state, chosen))
        own = self.file.views.get(chosen.view.name)
        if own is None or text_fingerprint(own) == text_fingerprint(chosen.view):
            return ViewChoice(row, ends_request)
        adopted = attrs.evolve(observed.observations[place].facts, built=chosen.fingerprint)
        later = machine.observed(observed.state, place, adopted).view(place)  # The warning stands for the whole run.
        return ViewChoice(row, ends_request, unadopted_problem(own, later, elimination.unfit.get(fingerprint(own), ())))


def _outranks_deploy(state: ViewState, chosen: Version) -> bool:
    """Whether the chosen definition comes from a file that was seen after the last deploy."""
    ranked = machine.candidates(state, chosen.fingerprint)
    return ranked[0] == chosen.fingerprint != state.built


@attrs.define
class _Elimination:
    """One choice while it is made: each view's remaining definitions, best first, and the errors of the others."""

    blocked: dict[str, MaterializerError]
    versions: dict[str, list[Version]] = attrs.field(factory=dict)
    unfit: dict[str, Sequence[Problem]] = attrs.field(factory=dict)
    _first_errors: dict[str, Sequence[Problem]] = attrs.field(factory=dict)

    def drop_unfit(self, failing: Mapping[str | None, list[Problem]]) -> bool:
        """Lets each failing view go on to its next definition, and says whether any had one."""
        replaceable = [name for name, versions in self.versions.items() if name in failing and len(versions) > 1]
        for name in replaceable:
            self._first_errors.setdefault(name, failing[name])
            self.unfit[self.versions[name].pop(0).fingerprint] = failing[name]
        return bool(replaceable)

    def block(self, failing: Mapping[str | None, list[Problem]], *, remove: bool) -> bool:
        """Blocks the failing views, by the errors of their best definitions. It says whether any was removed."""
        names = [name for name in self.versions if name in failing]
        for name in names:
            self.blocked[name] = DefinitionError(self._first_errors.get(name, failing[name]))
            if remove:
                del self.versions[name]
        return remove and bool(names)


async def choose_for_command(
    store: Store, inspector: Inspector, definitions: Definitions, handler: str, pinned: Collection[str] = ()
) -> Choice:
    """What the handler would run if a command with these definitions ran it now."""
    file = FileScripts.of(definitions, store.db.path, [handler])
    observed = await preview(
        store, lambda old: machine.introduced(old, file.scripts.values()), file, handlers=[handler]
    )
    chooser = Chooser(inspector=inspector, path=store.db.path, file=definitions, handler=handler)
    return await chooser.choose(observed, pinned=pinned)


async def inspect_beside(
    inspector: Inspector, plan: HandlerPlan, view: View, inputs: tuple[Input, ...], design: TableDesign | None = None
) -> Inspection:
    """Inspects one more view, as if it were the only one of the planned handler."""
    handler = attrs.evolve(plan.handler, views=(view.name,), inputs=with_inputs(plan.handler.inputs, inputs, plan.path))
    return await inspector.inspect_for_mode(Definitions({view.name: view}, {handler.name: handler}), design=design)


def _errors_by_view(inspection: Inspection, name: str, path: Resolve) -> dict[str | None, list[Problem]]:
    """The errors, by the view that they stop. That of an input counts against each view that reads it."""
    handler = inspection.definitions.handlers[name]
    inputs = {item.position: path(item.table) for item in handler.inputs}
    views = inspection.definitions.views
    failing: dict[str | None, list[Problem]] = {}
    for found in (each for each in inspection.findings if each.is_error):
        # An inferred input has its place in a view, whose own errors may be there too.
        table = inputs.get(found.problem.position) if found.problem.position and not found.view else None
        readers: list[str | None] = [view for view in handler.views if table in tables_read(views[view], path)]
        for view in readers or [found.view]:
            failing.setdefault(view, []).append(found.problem)
    return failing


def unadopted_problem(view: View, state: ViewState, errors: Sequence[Problem] = ()) -> Problem:
    """The warning that this definition does not run. `errors` are its own, if it does not fit."""
    message, fix = advice.unadopted(view.name, state, fingerprint(view), errors[0].message if errors else None)
    return attrs.evolve(finding("definition-pending", view.position, message, fix).problem, view=view.name)
