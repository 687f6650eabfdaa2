"""The app through its routes. Where it promises to show a write at once, the next read does not wait."""

import asyncio
import json
import uuid
from unittest import mock

from materializer import Materializer, WaitTimeoutError

TITLE = "'Year' \"planner\""
ORDER = {"customer_id": 3, "lines": [{"product_id": 3, "quantity": 2}, {"product_id": 6, "quantity": 1}]}


async def get(client, path):
    return (await client.get(path)).raise_for_status().json()


async def place(client):
    return (await client.post("/orders", json=ORDER)).raise_for_status().json()["id"]


async def stock(client):
    return {card["id"]: card["stock"] for card in await get(client, "/products")}


async def eventually(condition):
    """For what the app does not wait for."""
    async with asyncio.timeout(120):
        while not await condition():
            await asyncio.sleep(0.1)


async def test_a_day_in_the_shop(client, materializer_server, tmp_path):
    """In one test, since each test starts a database and an app of its own."""
    await requests_are_refused_with_a_reason(client, materializer_server)
    await each_write_shows_in_the_views(client, tmp_path)
    await a_write_succeeds_though_the_views_are_slow(client)


async def each_write_shows_in_the_views(client, exports):
    # An order takes its products out of stock.
    before = await stock(client)
    first = await place(client)
    assert (await get(client, f"/orders/{first}"))["lines"] == [
        {"title": "Stoneware mug", "quantity": 2, "price": 1800},
        {"title": "Wall calendar", "quantity": 1, "price": 1400},
    ]
    assert await stock(client) == before | {3: 3, 6: 0}
    assert [row["title"] for row in await get(client, "/sold-out")] == ["Teapot", "Wall calendar"]

    # Cancelling puts them back.
    await client.post(f"/orders/{first}/cancel")
    assert await stock(client) == before

    # Paying makes revenue for each seller in the order.
    second = await place(client)
    await client.post(f"/orders/{second}/pay")
    orders = await get(client, "/customers/3/orders")
    assert [(order["id"], order["status"]) for order in orders] == [(second, "paid"), (first, "cancelled")]
    assert (orders[0]["items"], orders[0]["total"]) == (3, 5000)

    async def is_counted():
        revenue = [row["revenue"] for row in await get(client, "/revenue")]
        latest = (await get(client, "/customers"))[2]
        return (revenue, latest["order_id"]) == ([1700, 850, 1800, 4200, 3600, 1400], second)

    await eventually(is_counted)

    # A customer's second review replaces the first.
    for stars, average in [(3, 4.0), (1, 10 / 3)]:
        await client.put("/products/1/reviews/3", json={"stars": stars})
        card = await get(client, "/products/1")
        assert (card["reviews"], card["stars"]) == (3, average)

    await client.post("/products/4/restock", json={"quantity": 5})
    await client.patch("/products/6", json={"title": TITLE})
    assert await get(client, "/sold-out") == [{"id": 6, "title": TITLE, "seller": "Paper Mill"}]
    await client.patch("/customers/3", json={"name": " regular "})
    assert (await get(client, "/customers"))[2]["customer"] == "regular"

    # Both names reach the order's document, and the delivery exports it.
    async def is_exported():
        file = exports / f"{second}.json"
        document = file.exists() and json.loads(file.read_bytes())
        return document and (document["customer"], document["lines"][1]["title"]) == ("regular", TITLE)

    await eventually(is_exported)


async def a_write_succeeds_though_the_views_are_slow(client):
    with mock.patch.object(Materializer, "sync_rows", side_effect=WaitTimeoutError("too slow")):
        assert (await client.post("/products/6/restock", json={"quantity": 7})).status_code == 204

    async def is_restocked():
        return (await stock(client))[6] == 7

    await eventually(is_restocked)


async def requests_are_refused_with_a_reason(client, server):
    def order(*lines, customer_id=1):
        return {"customer_id": customer_id, "lines": [{"product_id": id, "quantity": n} for id, n in lines]}

    # Two customers want the last calendar.
    answers = await asyncio.gather(*(client.post("/orders", json=order((6, 1), customer_id=id)) for id in (1, 2)))
    won, lost = sorted(answers, key=lambda answer: answer.status_code)
    assert (won.status_code, lost.status_code) == (201, 409)
    cancelled = won.json()["id"]
    await client.post(f"/orders/{cancelled}/cancel")

    totals = ["SELECT COUNT(*) AS orders FROM orders", "SELECT SUM(stock) AS stock FROM products"]
    before = [await server.execute(query) for query in totals]
    for request, body, status, reason in [
        ("POST /orders", order((1, 1), (2, 3)), 409, "Smoked black tea: 3 wanted, but 2 in stock"),
        ("POST /orders", order((1, 1), (99, 1)), 404, "no product 99"),
        ("POST /orders", order((1, 1), customer_id=99), 404, "no customer 99"),
        ("POST /orders", order((1, 1), (1, 1)), 422, "only one line"),
        ("POST /orders", order((1, -1)), 422, "quantity"),
        ("POST /orders", order(), 422, "at least 1"),
        (f"POST /orders/{cancelled}/cancel", None, 409, "already cancelled"),
        (f"POST /orders/{cancelled}/pay", None, 409, "already cancelled"),
        (f"POST /orders/{uuid.uuid4()}/pay", None, 404, "no such order"),
        (f"GET /orders/{uuid.uuid4()}", None, 404, "no such order"),
        ("GET /orders/7", None, 422, "UUID"),
        ("GET /customers/99/orders", None, 404, "no customer 99"),
        ("GET /products/99", None, 404, "no product 99"),
        (f"GET /products/{2**63}", None, 422, "product_id"),
        ("PUT /products/1/reviews/1", {"stars": 6}, 422, "stars"),
        ("PUT /products/1/reviews/99", {"stars": 5}, 404, "no customer 99"),
        ("POST /products/1/restock", {"quantity": float("nan")}, 422, "quantity"),
        ("POST /products/99/restock", {"quantity": 1}, 404, "no product 99"),
        ("PATCH /products/1", {"title": "  "}, 422, "title"),
        ("PATCH /customers/1", {"name": "\ud800"}, 422, "name"),
        ("PATCH /customers/99", {"name": "nobody"}, 404, "no customer 99"),
    ]:
        as_json = {"content": json.dumps(body), "headers": {"Content-Type": "application/json"}}
        answer = await client.request(*request.split(), **as_json)
        assert (answer.status_code, reason in answer.json()["detail"]) == (status, True), (request, answer.text)
    assert [await server.execute(query) for query in totals] == before
