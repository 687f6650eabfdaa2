"""A shop whose page shows its orders changing live. After `python store.py`, run `uvicorn app:app`."""

import contextlib
import dataclasses
import datetime
import os
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

import ydb
from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse
from store import CONFIG, open_pool

from materializer import Materializer
from materializer.fastapi import lifespan, router


@dataclasses.dataclass(frozen=True)
class Order:
    id: uuid.UUID
    customer: str | None
    item: str
    status: str
    placed_at: datetime.datetime


@contextlib.asynccontextmanager
async def database(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with open_pool() as pool:
        yield {"pool": pool}


engine = Materializer(CONFIG)
orders = engine.replica("order_list", row_type=Order)

app = FastAPI(lifespan=lifespan(database, engine, orders))
# A real shop passes its auth as dependencies=[...].
app.include_router(router(engine, replicas={"orders": orders}), prefix="/views")


async def write(request: Request, order_id: uuid.UUID, statement: str, **values: object) -> None:
    """Returns once this worker's replica shows the write."""
    parameters = {"$id": (order_id, ydb.PrimitiveType.UUID)} | {f"${name}": value for name, value in values.items()}
    await request.state.pool.execute_with_retries(f"DECLARE $id AS Uuid; {statement}", parameters)
    await engine.sync_rows("orders", [(order_id,)])
    await orders.sync_rows([(order_id,)])


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.get("/worker")
async def worker() -> int:
    return os.getpid()


@app.get("/orders/{order_id}")
async def get_order(order_id: uuid.UUID) -> Order:
    if (order := orders.get((order_id,))) is None:
        raise HTTPException(404, "There is no such order")
    return order


@app.post("/orders")
async def place_order(
    request: Request,
    customer_id: Annotated[int, Body(ge=1, lt=2**63)],
    item: Annotated[str, Body(min_length=1, max_length=200)],
) -> Order:
    order_id = uuid.uuid4()
    statement = """
        DECLARE $customer_id AS Int64; DECLARE $item AS Utf8;
        UPSERT INTO orders (id, customer_id, item, status, placed_at)
        VALUES ($id, $customer_id, $item, 'new'u, CurrentUtcTimestamp())"""
    await write(request, order_id, statement, customer_id=customer_id, item=item)
    return await get_order(order_id)


@app.post("/orders/{order_id}/ship")
async def ship_order(request: Request, order_id: uuid.UUID) -> Order:
    await write(request, order_id, "UPDATE orders SET status = 'shipped'u WHERE id = $id")
    return await get_order(order_id)


@app.delete("/orders/{order_id}", status_code=204)
async def cancel_order(request: Request, order_id: uuid.UUID) -> None:
    await write(request, order_id, "DELETE FROM orders WHERE id = $id")
