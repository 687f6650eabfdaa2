"""`Checkpoint`: the stored place of a `verify`, from which an interrupted one goes on."""

import contextlib
import hashlib
import time
from collections.abc import Sequence

import anyio
import attrs

from materializer.errors import DatabaseError
from materializer.language import fingerprint
from materializer.planning.plan import ViewPlan
from materializer.store.control_tables import ControlTables
from materializer.store.verifications import VerificationStore
from materializer.store.views import Verified
from materializer.tuning import CommandIntervals
from materializer.verify.verifier import VerifyProgress


@attrs.frozen
class _Saved:
    """A run's progress, with the Unix times at which it began and was saved."""

    tally: VerifyProgress
    started_at: float
    saved_at: float


class Checkpoint:
    """The place that all runs with the same view, definition and `options` share.

    Without `tables`, as for a user who may not create them, nothing is stored.
    """

    def __init__(
        self, tables: ControlTables | None, plan: ViewPlan, options: Sequence[object], intervals: CommandIntervals
    ) -> None:
        identities = [table.identity for table in plan.dependencies.unit_tables]
        identities += [helper.table.identity for helper in plan.helper_tables]
        scope = repr([fingerprint(plan.view), plan.target.identity, identities, *options])
        self.started_at = time.time()
        self._row = tables and VerificationStore(tables, plan.name, hashlib.sha256(scope.encode()).hexdigest()[:32])
        self._intervals = intervals
        self._saved_at = anyio.current_time()

    async def load(self, verified: Verified | None) -> VerifyProgress | None:
        """The progress of a recent run. What it saw is out of date once the whole view has been `verified` since."""
        saved = await self._row.read(_Saved) if self._row else None
        oldest_usable = max(time.time() - self._intervals.resume_verify, verified.at if verified else 0)
        if saved is None or saved.saved_at < oldest_usable:
            return None
        self.started_at = saved.started_at
        return saved.tally

    async def save(self, progress: VerifyProgress) -> None:
        if self._row and anyio.current_time() - self._saved_at >= self._intervals.save_verify:
            self._saved_at = anyio.current_time()
            with contextlib.suppress(DatabaseError):
                await self._row.write(_Saved(progress, self.started_at, time.time()))

    async def delete(self) -> None:
        if self._row:
            await self._row.delete()
