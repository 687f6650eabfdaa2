"""`Resources`: the parts of a connected engine, from which each job and command picks what it hands down."""

import os
import secrets
import socket
from typing import Self

import anyio
import attrs

from materializer.config import Config, JobSettings
from materializer.definitions.inspection import Inspector
from materializer.definitions.source import DefinitionSource
from materializer.definitions.warning_log import WarningLog
from materializer.feeds.barriers import Barriers
from materializer.metrics import Metrics
from materializer.store.databases import Databases
from materializer.store.store import Store
from materializer.tasks import RateLimit
from materializer.tuning import Tuning
from materializer.views.host import wide_batch_slots


@attrs.frozen
class Resources:
    """What the jobs and commands of one connection share. No package below `jobs` sees it.

    Attributes:
        settings: Those of `config`, or of one job that has its own.
        looks: The pace of all its handlers' routine looks at tables and feeds.
        lock_holder: The name under which others see this process as the owner of a lock.
    """

    config: Config
    settings: JobSettings
    tuning: Tuning
    metrics: Metrics
    store: Store
    source: DefinitionSource
    barriers: Barriers
    looks: RateLimit
    lock_holder: str
    warnings: WarningLog = attrs.field(factory=WarningLog)
    wide_batches: anyio.Semaphore = attrs.field(factory=wide_batch_slots)

    @classmethod
    def of(
        cls, config: Config, databases: Databases, metrics: Metrics, tuning: Tuning, settings: JobSettings | None = None
    ) -> Self:
        settings = settings or config.job
        store = Store(databases, settings)
        source = DefinitionSource(config, store)
        barriers = Barriers(store.main, store.merger, settings.grace_seconds)
        looks = RateLimit(tuning.jobs.looks_in_a_check / tuning.jobs.check_schema)
        lock_holder = f"service://{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(3)}"
        return cls(config, settings, tuning, metrics, store, source, barriers, looks, lock_holder)

    def with_settings(self, settings: JobSettings) -> Self:
        """The same connections and tables, for a job with settings of its own."""
        return attrs.evolve(self, settings=settings, store=self.store.with_settings(settings))

    def inspector(self, *, remembers: bool = False) -> Inspector:
        return Inspector(self.store.databases, self.config, self.settings, self.tuning.plans, remembers=remembers)
