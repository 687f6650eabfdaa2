"""Finding the views of a file that need a rebuild, and inspecting the file as it will be after their swaps."""

from collections.abc import Mapping

import attrs

from materializer.config import ViewSettings
from materializer.definitions.inspection import Inspection
from materializer.errors import ConfigError, Problem
from materializer.jobs.resources import Resources
from materializer.language.syntax import Definitions
from materializer.operations.plan_standing import Standing
from materializer.planning.dependencies import tables_read, view_levels
from materializer.planning.outputs import settings_of
from materializer.planning.plan import ViewPlan
from materializer.planning.planner import TableDesign
from materializer.planning.schema import Table
from materializer.rebuild import checks, necessity, shadow_design
from materializer.rebuild.live_table import DescribedTable
from materializer.rebuild.necessity import Harm, Reason


@attrs.frozen
class NeededRebuild:
    """A view whose table is to be replaced.

    Attributes:
        old: The plan of its built definition.
        settings: The configured ones, with the new derived key if that changes.
        after: The views whose swaps must come before it can begin.
    """

    reason: str
    old: ViewPlan
    settings: ViewSettings
    live: DescribedTable
    after: tuple[str, ...] = ()


class RebuildFinder:
    """One search. `remarks` say, by view, why one is changed in place though it would otherwise be rebuilt."""

    def __init__(self, resources: Resources, file: Definitions, standings: Mapping[str, Standing]) -> None:
        self.needed: dict[str, NeededRebuild] = {}
        self.remarks: dict[str, str] = {}
        self._store = resources.store
        self._config = resources.config
        self._inspector = resources.inspector(remembers=True)
        self._file = file
        self._standings = standings
        self._designs: dict[str, TableDesign] = {}

    async def search(self) -> Inspection:
        """Fills `needed`. The inspection that it returns has no DDL that would create or alter those tables."""
        inspection = await self._inspect(self._designs)
        for level in view_levels(self._file, self._store.db.path):
            for name in level:
                standing = self._standings.get(name)
                if standing and standing.table and await self._judge(standing, standing.table, inspection):
                    inspection = await self._inspect(self._designs)
        findings = [
            each
            for each in inspection.findings
            if each.view not in self.needed or each.problem.code not in shadow_design.MADE_BY_REBUILD
        ]
        return attrs.evolve(inspection, findings=tuple(findings))

    async def _inspect(self, designs: Mapping[str, TableDesign]) -> Inspection:
        return await self._inspector.inspect_for_mode(self._file, self._file.handlers, designs)

    async def _judge(self, standing: Standing, table: Table, inspection: Inspection) -> bool:
        """Says whether the view needs a rebuild, and if so takes note of that."""
        view = standing.view
        name = view.name
        settings = settings_of(view, self._config.view)
        record = standing.row.record
        new = inspection.plans.get(name)
        built = await self._built_plan(standing) if standing.is_redefined or new is None else new
        old = built or necessity.plan_from_table(standing.earlier or view, table, record)
        misfit = next((f.problem for f in inspection.findings if f.view == name and f.is_error and not f.ddl), None)
        if misfit:
            new = (await self._inspect({**self._designs, name: _design(standing, old, settings)})).plans.get(name)
            if new is None or standing.earlier is None:
                return False  # No table would fit it, or this one is not ours to replace.
        keyed, reasons = _reasons(standing, old, new, settings, misfit, self._store.helper_folder)
        if not reasons:
            return False

        is_broken = built is None and new is not None
        design = _design(standing, old, keyed)
        live = await DescribedTable.of(await self._store.databases.of(view.destination), name)
        after = await self._awaited_swaps(standing, design, new)
        needed = NeededRebuild("; ".join(each.text for each in reasons), old, keyed, live, after)
        if not standing.keeps_its_rebuild and (obstacle := await self._obstacle(standing, needed)):
            # A view that is blocked already is better kept with an unwritten column than not at all.
            tolerated = (Harm.NONE, Harm.UNWRITTEN_COLUMN) if is_broken else (Harm.NONE,)
            if misfit or any(each.harm not in tolerated for each in reasons):
                raise ConfigError(f"{name} needs a rebuild, since {needed.reason}. {obstacle}")
            self.remarks[name] = f"{needed.reason}, but it cannot be rebuilt, so its table keeps its shape"
            return False
        self._designs[name] = design
        self.needed[name] = needed
        return True

    async def _built_plan(self, standing: Standing) -> ViewPlan | None:
        """The plan of the built definition on today's tables, unless it no longer fits them."""
        view = standing.earlier or standing.view
        return (await self._inspector.inspect(Definitions({view.name: view}, {}))).plans.get(view.name)

    async def _awaited_swaps(self, standing: Standing, design: TableDesign, new: ViewPlan | None) -> tuple[str, ...]:
        """The rebuilt views that it reads, unless its new table would be the same with their present ones."""
        path = self._store.db.path
        name = standing.view.name
        read = tables_read(standing.view, path)
        upstream = tuple(each for each in self.needed if path(each) in read and not self._file.views[each].destination)
        if not upstream or new is None:
            return upstream
        built = {each: needed.old.view for each, needed in self.needed.items()}
        today = await self._inspector.inspect(Definitions({**self._file.views, **built}, {}), design={name: design})
        if any(each.view == name and each.problem.code == "unwritten-column" for each in today.findings):
            return upstream
        return () if name in today.plans and today.plans[name].natural_table == new.natural_table else upstream

    async def _obstacle(self, standing: Standing, needed: NeededRebuild) -> str | None:
        """Why the view cannot be rebuilt, if it cannot."""
        view = standing.view
        live = needed.live
        try:
            checks.check_renamable(view.name, live.table)
            db = await self._store.databases.of(view.destination)
            await checks.check_nothing_is_lost(db, live.table, live.layout, needed.old.view, view)
        except ConfigError as refusal:
            return str(refusal)
        return None


def _reasons(
    standing: Standing,
    old: ViewPlan,
    new: ViewPlan | None,
    settings: ViewSettings,
    misfit: Problem | None,
    helper_folder: str,
) -> tuple[ViewSettings, list[Reason]]:
    """The settings for the view's new table, and the reasons to make one. `misfit` is its error with the old one."""
    natural = new.natural_table if new else None
    # With the same definition, it is for `check_dependents` to say whether a source's new key will do.
    keyed = necessity.with_new_key(settings, old, natural if standing.is_redefined else None)
    if natural and not standing.is_redefined:
        natural = attrs.evolve(natural, key=old.natural_table.key)
    reasons = list(necessity.reasons_to_rebuild(old, standing.view, natural, settings, standing.row.record))
    if new and standing.is_redefined and standing.row.record:
        reasons += necessity.reasons_of_helpers(standing.row.record, new, helper_folder)
    if misfit and all(each.harm is Harm.NONE for each in reasons):
        reasons.append(Reason(f"it does not fit its table: {misfit.message}"))
    if standing.is_being_rebuilt and standing.is_redefined and not reasons:
        reasons.append(Reason("its rebuild has been asked for"))
    return keyed, reasons


def _design(standing: Standing, old: ViewPlan, settings: ViewSettings) -> TableDesign:
    """The way to the view's table as it will be after the swap, which gives it its feeds back."""

    def adapt(designed: Table) -> Table:
        table = shadow_design.new_table(designed, standing.view, old, settings, standing.row.record)
        return attrs.evolve(table, feeds=old.target.feeds)

    return TableDesign(settings, adapt, replaces=True)
