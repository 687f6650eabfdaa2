"""`Sampler`: a slow `verify --repair` that goes round and round inside the owner."""

import logging
from collections.abc import Sequence

import anyio

from materializer.definitions.lookup import consumed_inputs
from materializer.dictionaries.checks import DictionaryCheck
from materializer.errors import DatabaseError
from materializer.feeds.barriers import Barriers
from materializer.language.syntax import Handler
from materializer.verify.comparison import DifferenceKind
from materializer.verify.verifier import VerifyHooks, VerifyProgress, VerifyScope, verify_steps
from materializer.views.host import ViewHost
from materializer.views.running import OwnedView

_PAUSE_SECONDS = 1


class Sampler:
    """The background check of one view."""

    def __init__(
        self,
        host: ViewHost,
        barriers: Barriers,
        handler: Handler,
        view: OwnedView,
        dictionaries: Sequence[DictionaryCheck],
    ) -> None:
        self._health = host.health
        self._barriers = barriers
        self._view = view
        self._dictionaries = dictionaries
        self._inputs = consumed_inputs(handler, host.settings.dict_consumer)
        self._scope = VerifyScope(rate=host.settings.sampler_rate, seeks_extra_rows=not view.plan.traits.needs_search)
        self._counted = VerifyProgress()
        self._is_work_deferred = False

    async def run(self) -> None:
        scans = self._view.scans
        while True:
            await scans.changed.until(lambda: scans.state.filled)
            try:
                await self._round()
            except DatabaseError as error:
                self._health.log(
                    logging.WARNING, f"the sampler starts again: {error}", self._view.name, repeats="sampler"
                )
            await anyio.sleep(_PAUSE_SECONDS)

    async def _round(self) -> None:
        self._counted = VerifyProgress()
        self._is_work_deferred = False
        hooks = VerifyHooks(self._let_changes_land, self._view.repair, self._count)
        await self._count(await verify_steps(self._view.reader, self._scope, hooks, VerifyProgress()))

    async def _let_changes_land(self) -> None:
        """Waits for the feeds, but forces no scan and no dictionary check. While one is due, nothing is counted."""
        await self._barriers.consumers_pass_now(self._inputs.items())
        await self._view.drain()
        unread = [await dictionary.has_unread() for dictionary in self._dictionaries]
        self._is_work_deferred = any(unread) or any(scan.needed for scan in self._view.scans.state.waiting)

    async def _count(self, progress: VerifyProgress) -> None:
        metrics = self._health.metrics
        labels = (self._health.name, self._view.name)
        before = self._counted
        metrics.sampled.labels(*labels).inc(progress.checked - before.checked)
        for kind in DifferenceKind:
            count = 0 if self._is_work_deferred else progress.found.get(kind, 0) - before.found.get(kind, 0)
            metrics.sampler_findings.labels(*labels, kind).inc(count)
            if count:
                self._health.log(
                    logging.WARNING, f"the sampler found and repaired {count} {kind} rows", self._view.name
                )
        self._counted = progress
