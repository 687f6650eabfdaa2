"""An app that deploys its own file as it starts, and reads each write back from the views that it names."""

import contextlib
import os
from urllib.parse import urlsplit

import ydb
from fastapi import FastAPI, Request

from materializer import Config, Materializer
from materializer.fastapi import lifespan

URL = os.environ["APP_YDB_URL"]
engine = Materializer(Config(URL, definitions_file=os.environ["APP_DEFINITIONS"]))


@contextlib.asynccontextmanager
async def filled_views_and_a_pool(app):
    await engine.caught_up()
    url = urlsplit(URL)
    driver = ydb.aio.Driver(endpoint=f"grpc://{url.netloc}", database=url.path, credentials=ydb.AnonymousCredentials())
    async with driver:
        await driver.wait(60)
        async with ydb.aio.QuerySessionPool(driver) as pool:
            yield {"pool": pool}


app = FastAPI(lifespan=lifespan(engine, filled_views_and_a_pool, apply=True))


@app.put("/orders/{number}")
async def put_order(request: Request, number: int, amount: int, views: str):
    execute = request.state.pool.execute_with_retries
    await execute(f"UPSERT INTO orders (id, customer_id, amount) VALUES ({number}, 1, {amount})")
    await engine.sync_rows("orders", [(number,)])
    found = {view: await execute(f"SELECT amount FROM {view} WHERE id = {number}") for view in views.split(",")}
    return {view: [row.amount for part in parts for row in part.rows] for view, parts in found.items()}
