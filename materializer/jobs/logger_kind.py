"""`LoggerKind`: the dictionary logger as a kind of job."""

from materializer.definitions.lookup import batch_inputs
from materializer.dictionaries.logger import Dictionaries, DictionaryLogger
from materializer.health import Health
from materializer.jobs.kinds import ConsumedFeed, JobKind
from materializer.jobs.resources import Resources
from materializer.language.syntax import Definitions


class LoggerKind(JobKind[DictionaryLogger]):
    """The job `ydbmv$dictionary`."""

    def __init__(self, resources: Resources, health: Health, definitions: Definitions) -> None:
        self._dictionaries = Dictionaries(resources.store, resources.inspector(), health, definitions)
        self._settings = resources.settings
        self._intervals = resources.tuning.jobs

    async def open(self) -> DictionaryLogger:
        await self._dictionaries.store.ensure_tables()
        return DictionaryLogger(self._dictionaries, await self._dictionaries.feeds(), self._settings, self._intervals)

    def feeds(self, work: DictionaryLogger | None) -> list[ConsumedFeed]:
        return [
            ConsumedFeed(item, self._settings.dict_consumer) for item in batch_inputs(self._dictionaries.definitions)
        ]
