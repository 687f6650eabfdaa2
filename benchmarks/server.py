"""The local server in a process of its own. It prints its URL, then answers each line with its counters."""

import asyncio
import json
import sys
import time

from benchmarks.probes import commands
from benchmarks.traffic import CountingServer


async def serve(cdc_delay: float, proxy_port: int = 0) -> None:
    async with CountingServer(cdc_delay, proxy_port) as server:
        print(server.url, flush=True)
        log, earlier_rows = server.queries, 0
        async for command in commands():
            if command == "hold":
                server.faults.hold_feed()
            elif command == "start":
                earlier_rows += log.rows_written["v"]
                for counts in log, *server.traffic.values():
                    counts.clear()
                server.faults.lift_all()
            elif command.startswith("await"):
                # Polling with queries would be coarser, and would show in the counters.
                while earlier_rows + log.rows_written["v"] < int(command.split()[1]):
                    await asyncio.sleep(0.0005)
            view_rows = earlier_rows + log.rows_written["v"]
            counters = {"queries": log.count, "rows_read": log.rows_read.total(), "view_rows": view_rows}
            if command == "conflicts":
                assert log.count == len(list(log)), "the log no longer has every query"
                counters["conflicts"] = sum(query.status.name == "ABORTED" for query in log)
            elif command == "traffic":
                counters |= server.traffic
            print(json.dumps(counters | {"now": time.monotonic()}), flush=True)


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1]), *map(int, sys.argv[2:])))
