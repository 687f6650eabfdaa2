"""Peak memory of each command over a table of large values, and a wait's cost beside parked keys.

Run it as `python -m benchmarks.wide_rows [MEGABYTES...]`.
"""

import asyncio
import contextlib
import sys
import time

from benchmarks.rig import Rig, open_rig, python

TABLE = "CREATE TABLE t (id Int64 NOT NULL, n Int64, note Text, PRIMARY KEY (id))"
WIDE = """
CREATE ASYNC MATERIALIZED VIEW v AS SELECT t.id AS id, t.n AS n, t.note AS note FROM t AS t;
CREATE ASYNC HANDLER h PROCESS v, INPUT t CHANGEFEED feed AS STREAM;
"""
FAILING_ON_NULL = WIDE.replace("t.n AS n", "#[ Unwrap(t.n) ]# AS n")
TABLE_MEGABYTES = 400
PARKED = 2000


async def peak_of(rig: Rig, *command: str) -> float:
    arguments = ("-m", "materializer", *command, "--url", rig.url, "--definitions", rig.folder / "mv.sql")
    peak = 0.0
    async with python(*arguments, stdout=asyncio.subprocess.DEVNULL, stderr=asyncio.subprocess.DEVNULL) as child:
        while child.process.returncode is None:
            with contextlib.suppress(OSError, IndexError):  # It has just ended.
                peak = child.peak_mib
            await asyncio.sleep(0.02)
        assert child.process.returncode == 0, f"{command[0]} failed"
    return peak


async def measure_memory(megabytes: int, mode: str) -> None:
    rows, peaks = TABLE_MEGABYTES // megabytes, {}
    async with open_rig() as rig:
        await rig.sql(TABLE)
        for number in range(rows):
            note = {"$note": "x" * megabytes * 10**6}
            await rig.sql(f"DECLARE $note AS Utf8; UPSERT INTO t (id, note) VALUES ({number}, $note)", parameters=note)
        engine = rig.engine(WIDE, {"job.feed.mode": mode})
        await engine.setup()
        async with rig.daemon(WIDE) as daemon:
            await engine.caught_up(timeout=None)
            peaks["run, fill"] = daemon.peak_mib
        for number in range(rows):
            await rig.sql(f"UPDATE t SET n = 1 WHERE id = {number}")
        async with rig.daemon(WIDE) as daemon:
            await engine.caught_up(timeout=None)
            peaks["run, backlog"] = daemon.peak_mib
        for command in ("scan", "verify", "rebuild start"):
            peaks[command] = await peak_of(rig, *command.split(), "v")
    figures = "; ".join(f"{name} {peak:.0f}" for name, peak in peaks.items())
    print(f"{rows} values of {megabytes} MB, {mode}: {figures} MiB", flush=True)


async def seconds_of_a_wait(parked: int) -> float:
    async with open_rig() as rig:
        await rig.sql(TABLE)
        await rig.fill("t", PARKED, id="n", n=f"IF(n >= {parked}, n)")
        engine = rig.engine(FAILING_ON_NULL)
        await engine.setup()
        async with rig.daemon(FAILING_ON_NULL):
            await engine.caught_up(timeout=None)
            start = time.monotonic()
            for _ in range(5):
                assert (await engine.caught_up(timeout=None)).ok == (not parked)
            return (time.monotonic() - start) / 5


async def main(sizes: list[int]) -> None:
    for megabytes in sizes:
        for mode in ("KEYS_ONLY", "NEW_AND_OLD_IMAGES"):
            await measure_memory(megabytes, mode)
    beside_none, beside_many = await seconds_of_a_wait(0), await seconds_of_a_wait(PARKED)
    print(f"A wait beside {PARKED:,} parked keys: {beside_many / beside_none:.2f} times its {beside_none:.2f} s")


if __name__ == "__main__":
    asyncio.run(main([int(size) for size in sys.argv[1:]] or [1, 5]))
