"""`Retries`: trying a delivery's parked keys again, and keeping their count."""

import anyio

from materializer.database import key_from_json
from materializer.database.paging import Pages
from materializer.delivery.courier import Courier
from materializer.delivery.records import Records
from materializer.delivery.rows import ViewRows
from materializer.health import Health
from materializer.store.deliveries import TypedKey
from materializer.tasks import background
from materializer.tuning import DeliveryTuning

_REST_PER_SECOND_OF_WORK = 4


class Retries:
    """The retries of one run. They come soon after a key is parked, in case an outage was taken for a refusal."""

    def __init__(
        self, rows: ViewRows, records: Records, courier: Courier, health: Health, tuning: DeliveryTuning
    ) -> None:
        self._rows = rows
        self._records = records
        self._courier = courier
        self._health = health
        self._tuning = tuning
        self._asked = 0
        self._served = 0

    async def retry_now(self) -> int:
        """Waits for a whole pass, and returns the number of keys that are still parked."""
        self._asked += 1
        number = self._asked
        self._records.changed.notify()
        await self._records.changed.until(lambda: self._served >= number)
        return self._records.parked_count

    async def run(self) -> None:
        async with background(self._count):
            await self._retry_now_and_then()

    async def _count(self) -> None:
        records = self._records
        while True:
            await records.changed.until(lambda: records.is_count_stale)
            started = anyio.current_time()
            await records.count_parked()
            await anyio.sleep(max(self._tuning.first_retry_seconds, _rest_since(started)))

    async def _retry_now_and_then(self) -> None:
        records = self._records
        courier = self._courier
        pause = self._tuning.first_retry_seconds
        while True:
            asked = self._asked
            parked_before = courier.newly_parked
            await self._retry_all()
            await records.count_parked()
            self._served = asked
            records.changed.notify()
            with anyio.move_on_after(pause if records.parked_count else None):
                await records.changed.until(lambda: self._is_asked() or courier.newly_parked > parked_before)  # noqa: B023
            has_new = courier.newly_parked > parked_before
            pause = self._tuning.first_retry_seconds if has_new else min(2 * pause, self._tuning.longest_retry_seconds)
            if has_new:
                await self._rest(pause)

    def _is_asked(self) -> bool:
        return self._asked > self._served

    async def _rest(self, seconds: float) -> None:
        """There is no rest while a caller waits for a pass."""
        with anyio.move_on_after(min(seconds, self._tuning.longest_retry_seconds)):
            await self._records.changed.until(self._is_asked)

    async def _retry_all(self) -> None:
        """A batch grows while all of it is taken. Keys that are still refused are cheapest alone."""
        records = self._records
        size = 1
        async for page in Pages(lambda after: self._health.retry(lambda: records.parked.page(after))):
            keys = [TypedKey(row.key_types, key_from_json(row.main_key)) for row in page.values()]
            if not records.progress.keeps_keys and (former := list(filter(self._rows.is_former, keys))):
                await records.after_handing_over(former, ())  # The reset has removed their rows.
                keys = [key for key in keys if not self._rows.is_former(key)]
            while keys:
                started = anyio.current_time()
                still_parked = await self._courier.deliver(keys[:size], are_parked=True)
                keys = keys[size:]
                size = 1 if still_parked else min(2 * size, self._tuning.batch_rows)
                if still_parked:  # However many there are, they must not keep the receiver and the database busy.
                    await self._rest(_rest_since(started))


def _rest_since(started: float) -> float:
    return _REST_PER_SECOND_OF_WORK * (anyio.current_time() - started)
