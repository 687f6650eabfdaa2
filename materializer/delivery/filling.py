"""`Filler`: the stages that follow a start from the beginning, each a page at a time with its place stored."""

import logging

import attrs

from materializer.database import key_from_json, key_to_json
from materializer.delivery.courier import Courier
from materializer.delivery.records import Records
from materializer.delivery.rows import ViewRows
from materializer.health import Health
from materializer.store.deliveries import Progress, Stage
from materializer.tasks import RateLimit


class Filler:
    """The comparing and the filling of one run, at no more than `rate` keys a second."""

    def __init__(
        self, rows: ViewRows, records: Records, courier: Courier, health: Health, page_keys: int, rate: int
    ) -> None:
        self._rows = rows
        self._records = records
        self._courier = courier
        self._health = health
        self._limit = RateLimit(rate)
        self._page_keys = self._limit.page_size(page_keys)

    async def run(self) -> None:
        records = self._records
        while True:
            await records.changed.until(lambda: records.progress.stage is not Stage.LIVE)
            seen = records.progress
            if seen.stage is Stage.COMPARE:
                count, cursor = await self._compare_page(seen.cursor)
            else:
                count, cursor = await self._fill_page(seen.cursor)
            await records.advance(seen, _after_page(seen, count, cursor))
            if records.progress.stage is Stage.LIVE:
                self._health.log(logging.INFO, "every row has been handed over")
            await self._limit.spend(count)

    async def _compare_page(self, after: str | None) -> tuple[int, str | None]:
        keys, following = await self._health.retry(lambda: self._records.delivered.page(after, self._page_keys))
        await self._courier.deliver(await self._health.retry(lambda: self._rows.absent(keys)))
        return len(keys), following

    async def _fill_page(self, after: str | None) -> tuple[int, str | None]:
        cursor = None if after is None else key_from_json(after)
        keys, following = await self._health.retry(lambda: self._rows.keys_after(cursor, self._page_keys))
        await self._courier.deliver(keys)
        return len(keys), None if following is None else key_to_json(following)


def _after_page(progress: Progress, count: int, cursor: str | None) -> Progress:
    if cursor is not None:
        return attrs.evolve(progress, cursor=cursor, rows_done=progress.rows_done + count)
    # Deletes come first: a key of an earlier table may be one of the new table's to the receiver.
    return progress.entering(Stage.FILL if progress.stage is Stage.COMPARE else Stage.LIVE)
