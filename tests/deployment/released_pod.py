"""A pod for the release c841c32, which must be on its path. It takes a command a line, and answers each."""

import asyncio
import contextlib
import json
import sys

from materializer import Config, Materializer


async def main(url):
    async with contextlib.AsyncExitStack() as running:
        while line := await asyncio.to_thread(sys.stdin.readline):
            command, file = json.loads(line)
            if file:
                engine = Materializer(Config(url=url, definitions=file, settings={"job.grace.seconds": 0.1}))
            if command == "start":
                pod = await running.enter_async_context(engine.running())
            elif command == "stop":
                await running.aclose()
            elif command == "setup":
                await engine.setup()
            elif command == "wait":
                await pod.caught_up()
            print("done", flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
