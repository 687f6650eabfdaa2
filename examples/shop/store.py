"""The shop's writes. Each is one transaction on the source tables, and knows nothing of the views."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

import ydb
from ydb.aio import QuerySessionPool, QueryTxContext

IDS = ydb.ListType(ydb.PrimitiveType.Int64)
LINES = ydb.ListType(
    ydb.StructType()
    .add_member("product_id", ydb.PrimitiveType.Int64)
    .add_member("quantity", ydb.PrimitiveType.Int64)
    .add_member("price", ydb.PrimitiveType.Int64)
)


class NotFound(Exception):
    """A request names a row that does not exist."""


class Conflict(Exception):
    """A request does not fit the present state of the shop."""


@contextlib.asynccontextmanager
async def open_pool(url: str) -> AsyncIterator[QuerySessionPool]:
    parts = urlsplit(url)
    credentials = ydb.AnonymousCredentials()  # Put your own here, and the engine's in materializer.toml.
    driver = ydb.aio.Driver(endpoint=f"{parts.scheme}://{parts.netloc}", database=parts.path, credentials=credentials)
    async with driver:
        await driver.wait(timeout=30, fail_fast=True)
        async with QuerySessionPool(driver) as pool:
            yield pool


async def read(pool: QuerySessionPool, query: str, **values: object) -> list[dict[str, Any]]:
    """The rows of a query that needs no transaction around it."""
    results = await pool.execute_with_retries(query, _parameters(values), ydb.RetrySettings(idempotent=True))
    return [dict(row) for result in results for row in result.rows]


async def write(pool: QuerySessionPool, action: Callable[..., Awaitable[Any]], *arguments: object) -> Any:
    """Runs one of the actions below in a transaction, and again if another transaction got in its way."""

    async def attempt(tx: QueryTxContext) -> Any:
        try:
            return await action(tx, *arguments)
        except (NotFound, Conflict):
            await tx.rollback()  # The SDK would do it too, but with a warning.
            raise

    return await pool.retry_tx_async(attempt)


async def _run(tx: QueryTxContext, query: str, **values: object) -> list[dict[str, Any]]:
    async with await tx.execute(query, _parameters(values)) as results:
        return [dict(row) async for result in results for row in result.rows]


def _parameters(values: Mapping[str, object]) -> dict[str, object]:
    """The SDK infers the types of integers and text, but not that of a UUID."""
    return {
        f"${name}": (value, ydb.PrimitiveType.UUID) if isinstance(value, UUID) else value
        for name, value in values.items()
    }


async def place_order(tx: QueryTxContext, order_id: UUID, customer_id: int, quantities: Mapping[int, int]) -> None:
    """Writes the order and takes its products out of stock, or does neither."""
    await _require_customer(tx, customer_id)
    query = "DECLARE $ids AS List<Int64>; SELECT id, title, price, stock FROM products WHERE id IN $ids"
    products = {row["id"]: row for row in await _run(tx, query, ids=(list(quantities), IDS))}
    lines = []
    for product_id, quantity in quantities.items():
        if (product := products.get(product_id)) is None:
            raise NotFound(f"There is no product {product_id}")
        if product["stock"] < quantity:
            raise Conflict(f"{product['title']}: {quantity} wanted, but {product['stock']} in stock")
        lines.append({"product_id": product_id, "quantity": quantity, "price": product["price"]})
    await _run(
        tx,
        """
        DECLARE $id AS Uuid; DECLARE $customer_id AS Int64; DECLARE $total AS Int64;
        DECLARE $lines AS List<Struct<product_id: Int64, quantity: Int64, price: Int64>>;
        UPSERT INTO orders (id, customer_id, status, placed_at, total)
        VALUES ($id, $customer_id, 'placed'u, CurrentUtcTimestamp(), $total);
        UPSERT INTO order_lines SELECT $id AS order_id, product_id, quantity, price FROM AS_TABLE($lines);
        UPDATE products ON
        SELECT p.id AS id, p.stock - l.quantity AS stock
        FROM AS_TABLE($lines) AS l JOIN products AS p ON p.id = l.product_id;
        """,
        id=order_id,
        customer_id=customer_id,
        total=sum(line["quantity"] * line["price"] for line in lines),
        lines=(lines, LINES),
    )


async def pay(tx: QueryTxContext, order_id: UUID) -> None:
    await _require_open_order(tx, order_id)
    query = "DECLARE $id AS Uuid; UPDATE orders SET status = 'paid'u, paid_at = CurrentUtcTimestamp() WHERE id = $id"
    await _run(tx, query, id=order_id)


async def cancel(tx: QueryTxContext, order_id: UUID) -> list[int]:
    """Puts the order's products back in stock, and returns their ids."""
    await _require_open_order(tx, order_id)
    lines = await _run(
        tx,
        """
        DECLARE $id AS Uuid;
        SELECT product_id FROM order_lines WHERE order_id = $id;
        UPDATE orders SET status = 'cancelled'u WHERE id = $id;
        UPDATE products ON
        SELECT p.id AS id, p.stock + l.quantity AS stock
        FROM order_lines AS l JOIN products AS p ON p.id = l.product_id WHERE l.order_id = $id;
        """,
        id=order_id,
    )
    return [line["product_id"] for line in lines]


async def review(tx: QueryTxContext, product_id: int, customer_id: int, stars: int) -> None:
    """A customer has one review of a product, so a second one replaces the first."""
    await _require_product(tx, product_id)
    await _require_customer(tx, customer_id)
    query = """
        DECLARE $product_id AS Int64; DECLARE $customer_id AS Int64; DECLARE $stars AS Int64;
        UPSERT INTO reviews (product_id, customer_id, stars) VALUES ($product_id, $customer_id, $stars)"""
    await _run(tx, query, product_id=product_id, customer_id=customer_id, stars=stars)


async def restock(tx: QueryTxContext, product_id: int, quantity: int) -> None:
    await _require_product(tx, product_id)
    query = """
        DECLARE $id AS Int64; DECLARE $quantity AS Int64;
        UPDATE products SET stock = stock + $quantity WHERE id = $id"""
    await _run(tx, query, id=product_id, quantity=quantity)


async def rename_product(tx: QueryTxContext, product_id: int, title: str) -> None:
    await _require_product(tx, product_id)
    query = "DECLARE $id AS Int64; DECLARE $title AS Utf8; UPDATE products SET title = $title WHERE id = $id"
    await _run(tx, query, id=product_id, title=title)


async def rename_customer(tx: QueryTxContext, customer_id: int, name: str) -> None:
    await _require_customer(tx, customer_id)
    query = "DECLARE $id AS Int64; DECLARE $name AS Utf8; UPDATE customers SET name = $name WHERE id = $id"
    await _run(tx, query, id=customer_id, name=name)


async def _require_customer(tx: QueryTxContext, customer_id: int) -> None:
    if not await _run(tx, "DECLARE $id AS Int64; SELECT id FROM customers WHERE id = $id", id=customer_id):
        raise NotFound(f"There is no customer {customer_id}")


async def _require_product(tx: QueryTxContext, product_id: int) -> None:
    if not await _run(tx, "DECLARE $id AS Int64; SELECT id FROM products WHERE id = $id", id=product_id):
        raise NotFound(f"There is no product {product_id}")


async def _require_open_order(tx: QueryTxContext, order_id: UUID) -> None:
    orders = await _run(tx, "DECLARE $id AS Uuid; SELECT status FROM orders WHERE id = $id", id=order_id)
    if not orders:
        raise NotFound("There is no such order")
    if orders[0]["status"] != "placed":
        raise Conflict(f"The order is already {orders[0]['status']}")
