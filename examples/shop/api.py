"""The shop's routes. A read is one look-up in a view. A write changes the tables, and waits for the views it shows in.

There is no login: a real shop takes the customer from the session, and lets only a product's seller change it.
"""

import contextlib
import logging
from collections.abc import Iterator
from datetime import UTC
from operator import itemgetter
from typing import Annotated, Any
from uuid import UUID, uuid4

import store
from fastapi import APIRouter, Body, Request, Response
from pydantic import BaseModel, Field, StringConstraints, field_validator

from materializer import MaterializerError

log = logging.getLogger("shop")
routes = APIRouter()

PATIENCE = 10  # Seconds that a request waits for a view.
ORDER_VIEWS = ["customer_orders", "order_documents"]

Id = Annotated[int, Field(ge=1, lt=2**63)]
Quantity = Annotated[int, Field(ge=1, le=1000, strict=True)]
Stars = Annotated[int, Field(ge=1, le=5, strict=True)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
Rows = list[dict[str, Any]]


class Line(BaseModel):
    product_id: Id
    quantity: Quantity


class NewOrder(BaseModel):
    customer_id: Id
    lines: list[Line] = Field(min_length=1, max_length=50)

    @field_validator("lines")
    @classmethod
    def each_product_once(cls, lines: list[Line]) -> list[Line]:
        if len({line.product_id for line in lines}) < len(lines):
            raise ValueError("a product may be in only one line")
        return lines


# Views of a bounded size are read from this worker's memory, with no query.


@routes.get("/products")
async def product_cards(request: Request) -> Rows:
    return sorted(request.state.replicas["product_cards"].values(), key=itemgetter("id"))


@routes.get("/products/{product_id}")
async def product_card(request: Request, product_id: Id) -> dict[str, Any]:
    if (card := request.state.replicas["product_cards"].get((product_id,))) is None:
        raise store.NotFound(f"There is no product {product_id}")
    return card


@routes.get("/sold-out")
async def sold_out(request: Request) -> Rows:
    return sorted(request.state.replicas["sold_out"].values(), key=itemgetter("id"))


@routes.get("/revenue")
async def revenue(request: Request) -> Rows:
    return sorted(request.state.replicas["seller_revenue"].values(), key=itemgetter("seller_id", "day"))


@routes.get("/customers")
async def latest_orders(request: Request) -> Rows:
    return sorted(request.state.replicas["latest_orders"].values(), key=itemgetter("customer_id"))


# Views that grow with every order are read from the database, by their key.


@routes.get("/customers/{customer_id}/orders")
async def customer_orders(request: Request, customer_id: Id) -> Rows:
    """The latest 20."""
    query = """
        DECLARE $id AS Int64;
        SELECT id, customer_id, placed_at, status, items, total FROM customer_orders
        WHERE customer_id = $id ORDER BY customer_id DESC, placed_at DESC LIMIT 20"""
    orders = await store.read(request.state.pool, query, id=customer_id)
    if not orders and (customer_id,) not in request.state.replicas["latest_orders"]:
        raise store.NotFound(f"There is no customer {customer_id}")
    return [order | {"placed_at": order["placed_at"].replace(tzinfo=UTC)} for order in orders]


@routes.get("/orders/{order_id}")
async def order_document(request: Request, order_id: UUID) -> Response:
    query = "DECLARE $id AS Uuid; SELECT CAST(document AS Utf8) AS document FROM order_documents WHERE id = $id"
    if not (rows := await store.read(request.state.pool, query, id=order_id)):
        raise store.NotFound("There is no such order")
    return Response(rows[0]["document"], media_type="application/json")


# Each write waits for what its user will look at next. The other views follow a moment later, by themselves.


@routes.post("/orders", status_code=201)
async def place_order(request: Request, order: NewOrder) -> dict[str, UUID]:
    order_id, quantities = uuid4(), {line.product_id: line.quantity for line in order.lines}
    await store.write(request.state.pool, store.place_order, order_id, order.customer_id, quantities)
    with committed():
        lines = [(order_id, product_id) for product_id in quantities]
        await request.state.engine.sync_rows("order_lines", lines, views=ORDER_VIEWS, timeout=PATIENCE)
        await show_order(request, order_id)
        await show_products(request, list(quantities))
    return {"id": order_id}


@routes.post("/orders/{order_id}/pay", status_code=204)
async def pay(request: Request, order_id: UUID) -> None:
    await store.write(request.state.pool, store.pay, order_id)
    with committed():
        await show_order(request, order_id)


@routes.post("/orders/{order_id}/cancel", status_code=204)
async def cancel(request: Request, order_id: UUID) -> None:
    product_ids = await store.write(request.state.pool, store.cancel, order_id)
    with committed():
        await show_order(request, order_id)
        await show_products(request, product_ids)


@routes.put("/products/{product_id}/reviews/{customer_id}", status_code=204)
async def review(request: Request, product_id: Id, customer_id: Id, stars: Annotated[Stars, Body(embed=True)]) -> None:
    await store.write(request.state.pool, store.review, product_id, customer_id, stars)
    with committed():
        await show(request, "reviews", [(product_id, customer_id)], ["product_cards"], [(product_id,)])


@routes.post("/products/{product_id}/restock", status_code=204)
async def restock(request: Request, product_id: Id, quantity: Annotated[Quantity, Body(embed=True)]) -> None:
    await store.write(request.state.pool, store.restock, product_id, quantity)
    with committed():
        await show_products(request, [product_id])


@routes.patch("/products/{product_id}", status_code=204)
async def rename_product(request: Request, product_id: Id, title: Annotated[Name, Body(embed=True)]) -> None:
    """The product may be in a million orders, so this does not wait for their documents."""
    await store.write(request.state.pool, store.rename_product, product_id, title)
    with committed():
        await show_products(request, [product_id])


@routes.patch("/customers/{customer_id}", status_code=204)
async def rename_customer(request: Request, customer_id: Id, name: Annotated[Name, Body(embed=True)]) -> None:
    await store.write(request.state.pool, store.rename_customer, customer_id, name)
    with committed():
        await show(request, "customers", [(customer_id,)], ["latest_orders"], [(customer_id,)])


@contextlib.contextmanager
def committed() -> Iterator[None]:
    """The write has landed. If a wait for the views failed the request, its user would make the write twice."""
    try:
        yield
    except MaterializerError as error:
        log.warning("a write does not show in the views yet: %s", error)


async def show_order(request: Request, order_id: UUID) -> None:
    await request.state.engine.sync_rows("orders", [(order_id,)], views=ORDER_VIEWS, timeout=PATIENCE)


async def show_products(request: Request, product_ids: list[int]) -> None:
    keys = [(product_id,) for product_id in product_ids]
    await show(request, "products", keys, ["product_cards", "sold_out"], keys)


async def show(request: Request, table: str, keys: list[tuple], views: list[str], view_keys: list[tuple]) -> None:
    """Waits until the views reflect these rows of the table, and then until this worker's replicas do."""
    await request.state.engine.sync_rows(table, keys, views=views, timeout=PATIENCE)
    for view in views:
        await request.state.replicas[view].sync_rows(view_keys, timeout=PATIENCE)
