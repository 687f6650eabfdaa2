"""The probes of the coordination node: the locks that give each handler one owner, and notifications."""

import anyio

from materializer.database import LockBusy
from materializer.doctor.probe import Failed, Probe, Warned, expect, waiting
from materializer.doctor.scratch import Scratch
from materializer.store.deliveries import job_name
from materializer.tasks import background, task_group


async def _locks(scratch: Scratch) -> str:
    db = scratch.db
    node = await scratch.coordination_node()
    name = job_name(scratch.new_path("lock"))  # Such a lock has signs in its name that the others lack.
    lease = scratch.store.lock_seconds
    handed_over = anyio.Event()

    async def stand_by() -> None:
        async with db.lock(node, name, data="second", timeout=lease):
            handed_over.set()
            owner = await db.lock_owner(node, name)
            expect(owner == "second", f"After the handover, the lock's owner is given as {owner!r}")

    async with task_group() as group:
        async with db.lock(node, name, data="first", timeout=lease):
            try:
                async with db.lock(node, name, data="intruder", timeout=lease, wait=False):
                    raise Failed("Two sessions held one lock at once")
            except LockBusy:
                pass
            group.start_soon(stand_by)
            owner = await db.lock_owner(node, name)
            expect(owner == "first" and not handed_over.is_set(), f"The lock's owner is given as {owner!r}")
        with waiting(scratch, "The lock did not pass to the session that waited for it"):
            await handed_over.wait()
    return "A lock has one holder, names it, and passes to the one that waits"


async def _notifications(scratch: Scratch) -> str:
    node = await scratch.coordination_node()
    listener, sender = (scratch.db.notifier(node, timeout=scratch.store.lock_seconds) for _ in range(2))
    channel = "doctor"
    async with background(listener.run):
        with listener.listening(channel) as bell:
            for _ in range(3):  # It rings as the watch begins, and each change ends a watch.
                if not await bell.wait(anyio.current_time() + scratch.limits.wait_seconds):
                    raise Warned(
                        "A change of a semaphore did not reach the session that watched it. Owners will find requests"
                        " and deploys by polling, so a wait in another process may take 5 s longer"
                    )
                await sender.notify_and_wait(channel)
    return "A change of a semaphore reaches the session that watches it, again and again"


PROBES = (
    Probe(
        "locks",
        _locks,
        "No handler could start, two would keep displacing each other, or a standby would never take over."
        " Check that this database offers coordination nodes.",
    ),
    Probe(
        "notifications",
        _notifications,
        "Owners would find requests and deploys only by polling, so a wait in another process could take 5 s longer.",
    ),
)
