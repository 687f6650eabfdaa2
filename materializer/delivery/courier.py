"""`Courier`: the one way to the receiver. It reads rows, hands them over, and tells a refusal from an outage."""

import logging
from collections.abc import Mapping, Sequence

import anyio

from materializer.batches import Bisection, chunks
from materializer.database import Backoff, key_text
from materializer.delivery.meters import Meters
from materializer.delivery.receiver import Receiver, ReceiverFailure
from materializer.delivery.records import Records
from materializer.delivery.rows import Reading, ViewRows, shown
from materializer.delivery.witnesses import Witnesses
from materializer.health import Health
from materializer.store.deliveries import RECEIVER, TypedKey


class Courier:
    """The courier of one run. Attempts take turns, and each reads afresh, so a key only moves forward.

    `newly_parked` counts the keys that it has parked, but for those that it was asked to retry.
    """

    def __init__(
        self,
        receiver: Receiver,
        rows: ViewRows,
        records: Records,
        witnesses: Witnesses,
        health: Health,
        meters: Meters,
        batch_rows: int,
    ) -> None:
        self.newly_parked = 0
        self._receiver = receiver
        self._rows = rows
        self._records = records
        self._witnesses = witnesses
        self._health = health
        self._meters = meters
        self._batch_rows = batch_rows
        self._turn = anyio.Lock()
        self._retry_backoff = Backoff()

    async def deliver(self, keys: Sequence[TypedKey], *, are_parked: bool = False) -> int:
        """Returns once each key is taken or parked, however long the receiver is down. It gives the number parked."""
        parked = 0
        for batch in chunks(keys, self._batch_rows):
            parked += await self._deliver(batch, are_parked=are_parked)
        return parked

    async def _deliver(self, keys: Sequence[TypedKey], *, are_parked: bool) -> int:
        # A key that is parked must fail twice, with a success after each: an outage may end just after one failure.
        suspects = set(keys) if are_parked else set()
        parked = 0
        bisection = Bisection([keys])
        with self._health.failures() as failures:
            for batch in bisection:
                reading, failure = await self._attempt(batch)
                bisection.add(filter(None, [batch[reading.covered :]]))
                refused = reading.unfit
                tried = list(reading.changes)
                if failure:
                    failures.note(failure)
                    if await self._takes_another(tried, keys):
                        failures.end()  # A refusal must not show as a receiver that is down.
                        if len(tried) == 1 and tried[0] in suspects:
                            refused = {**refused, tried[0]: str(failure)}
                        else:
                            suspects.update(tried if len(tried) == 1 else ())
                            bisection.split(tried)
                    elif are_parked:  # They stay so, and must not hold up the other parked keys.
                        parked += len(tried)
                        await self._retry_backoff.wait()
                    else:
                        await failures.pause_after(failure)
                        bisection.add([tried])
                await self._park(refused, are_new=not are_parked)
                parked += len(refused)
        return parked

    async def _attempt(self, keys: Sequence[TypedKey]) -> tuple[Reading, ReceiverFailure | None]:
        async with self._turn:
            version = await self._records.next_version()
            reading = await self._health.retry(lambda: self._rows.read(keys, version))
            return reading, await self._hand_over(reading)

    async def _hand_over(self, reading: Reading) -> ReceiverFailure | None:
        changes = reading.changes
        if not changes:
            return None
        with_rows = [key for key, change in changes.items() if change.row is not None]
        deleted = [key for key, change in changes.items() if change.row is None]
        await self._records.before_handing_over(with_rows)
        with self._meters.seconds.time(), self._health.queries.timing(RECEIVER):
            failure = await self._receiver.hand_over(list(changes.values()))
        if failure:
            self._meters.failures.inc()
            return failure
        self._meters.changes.inc(len(changes))
        self._retry_backoff.reset()
        for key in deleted:
            self._witnesses.forget(key)
        if with_rows:
            self._witnesses.note_taken(with_rows[-1])
        # The receiver may take 5 and "5" for one key, and so may just have deleted a row of the new table.
        has_former = any(map(self._rows.is_former, deleted))
        reason = "a key of an earlier table was deleted late" if has_former else None
        await self._records.after_handing_over(changes.keys(), deleted, refill_because=reason)
        return None

    async def _takes_another(self, failed: Sequence[TypedKey], batch: Sequence[TypedKey]) -> bool:
        """Whether the receiver is seen to take one other key just now."""
        if (witness := await self._witnesses.next_for(failed, batch)) is None:
            return False
        reading, failure = await self._attempt([witness])
        return bool(reading.changes) and failure is None

    async def _park(self, errors: Mapping[TypedKey, str], *, are_new: bool) -> None:
        self.newly_parked += len(errors) if are_new else 0
        for types in {key.types for key in errors}:
            await self._records.park(types, {key: error for key, error in errors.items() if key.types == types})
        for key, error in errors.items():
            self._witnesses.forget(key)
            self._health.log(logging.WARNING, f"parked the key {key_text(shown(key))}: {error}", repeats="parked")
