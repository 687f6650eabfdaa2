import asyncio

from materializer import Config, Materializer


async def main():
    engine = Materializer(Config("grpc://localhost:2136/local", definitions_file="views.sql"))
    await engine.setup()
    async with engine.running():
        await engine.caught_up()  # what was committed before this line is in the view
        result = await engine.verify("order_list")
        print(result.checked, "rows,", "all right" if result.ok else "some wrong")


asyncio.run(main())
