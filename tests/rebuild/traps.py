"""Traps on both sides of each step of a rebuild. As a program, it is the command line, killed at one of them."""

import os
import signal
import sys

from materializer.cli import main
from materializer.database import Database
from materializer.rebuild.run import RebuildRun

POINTS = [
    f"{side}-{step}"
    for step in ("copying", "indexing", "verifying", "ready", "swapping", "rename", "done")
    for side in ("before", "after")
]


def set_traps(set_attribute, spring):
    def trapped(call, step_of):
        async def wrapper(this, argument, *rest):
            step = step_of(this, argument)
            await spring(f"before-{step}")
            await call(this, argument, *rest)
            await spring(f"after-{step}")

        return wrapper

    def phase_entered(run, rebuild):
        return rebuild.phase if rebuild.phase != run.rebuild.phase else None

    set_attribute(RebuildRun, "save", trapped(RebuildRun.save, phase_entered))
    set_attribute(Database, "rename_tables", trapped(Database.rename_tables, lambda *_: "rename"))


if __name__ == "__main__":
    fatal = sys.argv.pop(1)

    async def kill(point):
        if point == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    set_traps(setattr, kill)
    main()
