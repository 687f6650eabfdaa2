"""The background sampler: a slow `verify --repair` that goes round and round inside the owner."""

import logging
from collections.abc import Sequence

import anyio

from materializer.definitions.choice import Choice
from materializer.dictionaries.checks import DictionaryCheck
from materializer.errors import DatabaseError
from materializer.feeds.barriers import consumers_pass_now
from materializer.health import Health
from materializer.store.context import Context
from materializer.verify.comparison import Comparer, Kind
from materializer.verify.verifier import Hooks, Scope, Tally, Verifier
from materializer.views.running import RunningView


class _Round:
    def __init__(
        self,
        context: Context,
        health: Health,
        choice: Choice,
        view: RunningView,
        dictionaries: Sequence[DictionaryCheck],
    ) -> None:
        self._context = context
        self._health = health
        self._view = view
        self._dictionaries = dictionaries
        consumers = (choice.handler.consumer, context.settings.dict_consumer)
        self._inputs = [(item, consumers[item.batch]) for item in choice.handler.inputs]
        self._counted = Tally()
        self._excused = False

    async def run(self) -> None:
        scope = Scope(rate=self._context.settings.sampler_rate, both_ways=not self._view.plan.needs_search)
        hooks = Hooks(self._settle, self._view.repair, self._count)
        await self._count(await Verifier(Comparer(self._view.reader), scope, hooks, Tally()).run())

    async def _settle(self) -> None:
        """It forces no sweep and no dictionary check. While one is due, a wrong row is no finding."""
        await consumers_pass_now(self._context, self._inputs)
        unread = [await dictionary.has_unread() for dictionary in self._dictionaries]
        self._excused = any(unread) or any(scan.needed for scan in self._view.scanner.state.waiting)

    async def _count(self, tally: Tally) -> None:
        metrics, labels, before = self._context.metrics, (self._health.name, self._view.name), self._counted
        metrics.sampled.labels(*labels).inc(tally.checked - before.checked)
        for kind in Kind:
            count = 0 if self._excused else tally.found.get(kind, 0) - before.found.get(kind, 0)
            metrics.sampler_findings.labels(*labels, kind).inc(count)
            if count:
                self._health.log(logging.WARNING, f"the sampler found and repaired {count} {kind} rows", labels[1])
        self._counted = tally


async def sample_for_ever(
    context: Context, health: Health, choice: Choice, view: RunningView, dictionaries: Sequence[DictionaryCheck]
) -> None:
    while True:
        await view.scanner.changed.until(lambda: view.scanner.state.filled)
        try:
            await _Round(context, health, choice, view, dictionaries).run()
        except DatabaseError as error:
            health.log(logging.WARNING, f"the sampler starts again: {error}", view.name, repeats="sampler")
        await anyio.sleep(1)
