"""The methods of `Materializer` for rebuilds."""

from materializer.errors import ConfigError
from materializer.operations.connection import Calls
from materializer.operations.rebuild import Commands, Progress, wishes
from materializer.rebuild.preparation import RebuildPlan
from materializer.rebuild.state import Phase
from materializer.store.rebuild_status import RebuildStatus


class RebuildCalls(Calls):
    async def plan_rebuild(self, view: str, *, recreate_feeds: bool = False) -> RebuildPlan:
        """What `rebuild` would change, its DDL, and the space that it needs. It changes nothing."""
        async with self._connected() as crew:
            return (await (await Commands.of(crew, view, as_configured=True)).plan(recreate_feeds)).plan

    async def rebuild(
        self,
        view: str,
        *,
        wait: bool = True,
        priority: int | None = None,
        rate: int | None = None,
        duration: str | float | None = None,
        window: str | None = None,
        hold: bool = False,
        recreate_feeds: bool = False,
        progress: Progress = None,
    ) -> RebuildStatus:
        """Builds the view anew from the configured definition and settings, and swaps it in with no gap.

        If the same rebuild is under way, it goes on with the options given here. A failure is a MaterializerError.

        Args:
            view: Its name.
            wait: Wait as `wait_for_rebuild` does, or return once it is queued.
            priority: Higher ones leave the queue first. The default is 0.
            rate: Rows a second, in place of `job.scan.rate`.
            duration: Stop working after this long, in seconds or as text such as "2h", until `resume_rebuild`.
            window: Work only at these times of day, such as "01:00-05:00" (UTC) or "22:00-06:00 Europe/Berlin".
            hold: Stop before the swap, until `swap_rebuild`.
            recreate_feeds: Drop the view's changefeeds for the swap, and add them again.
            progress: Called now and then with the status.
        """
        wished = wishes(priority, rate, duration, window)
        async with self._connected() as crew:
            commands = await Commands.of(crew, view, as_configured=True)
            await commands.start(recreate_feeds, hold, wished)
            return await (commands.wait(progress) if wait else commands.status())

    async def wait_for_rebuild(self, view: str, *, progress: Progress = None) -> RebuildStatus:
        """Waits until it ends, is held, or runs out of time. Meanwhile it runs the handler if nobody does."""
        async with self._connected() as crew:
            return await (await Commands.of(crew, view)).wait(progress)

    async def pause_rebuild(self, view: str) -> RebuildStatus:
        """Stops the copying and the verifying. The new table still gets every change."""
        async with self._connected() as crew:
            commands = await Commands.of(crew, view)
            await commands.steer(paused=True)
            return await commands.status()

    async def resume_rebuild(
        self,
        view: str,
        *,
        priority: int | None = None,
        rate: int | None = None,
        duration: str | float | None = None,
        window: str | None = None,
        progress: Progress = None,
    ) -> RebuildStatus:
        """Lets it go on, with these changes. If nobody runs the handler, this call does the work."""
        wished = wishes(priority, rate, duration, window)
        async with self._connected() as crew:
            commands = await Commands.of(crew, view)
            await commands.steer(**wished)
            return await (commands.wait(progress) if await commands.is_unattended() else commands.status())

    async def cancel_rebuild(self, view: str) -> RebuildStatus:
        """Drops the new table. A swap that has begun is finished instead."""
        async with self._connected() as crew:
            commands = await Commands.of(crew, view)
            await commands.steer(cancel=True)
            return await commands.wait(lanes_only=True)

    async def swap_rebuild(self, view: str) -> RebuildStatus:
        """Swaps in a table that is ready, at once."""
        async with self._connected() as crew:
            commands = await Commands.of(crew, view)
            if (phase := (await commands.status()).phase) not in (Phase.READY, Phase.SWAPPING):
                raise ConfigError(f"The rebuild of {view} is {phase}, and only one that is ready can be swapped")
            await commands.steer(swap=True)
            return await commands.wait()

    async def rollback_rebuild(
        self, view: str, *, rate: int | None = None, recreate_feeds: bool = False, progress: Progress = None
    ) -> RebuildStatus:
        """Catches up the table that the last swap put aside, and swaps it back with its definition."""
        wished = wishes(None, rate, None, None)
        async with self._connected() as crew:
            commands = await Commands.of(crew, view)
            await commands.roll_back(recreate_feeds, wished)
            return await commands.wait(progress)

    async def drop_old_tables(self, view: str) -> list[str]:
        """Drops the tables that swaps have put aside, and returns their names. There is no rollback after this."""
        async with self._connected() as crew:
            return await (await Commands.of(crew, view)).drop_old()
