"""What `validate` says of views that group, and the tables that they get."""

import re

from tests.views.grouped import SALES, view

SHOPS = "CREATE TABLE shops (code Utf8 NOT NULL, city Utf8, notes Json, PRIMARY KEY (code))"
JOINED = "FROM shops h LEFT JOIN sales s ON s.shop = h.code"
RECOMPUTE = "OPTIONS RECOMPUTE 'true'"
KEEPING = "OPTIONS SKIP_DELETES 'true'"
EXTREMES = ", ".join(f"MAX(amount + {number})" for number in range(21))
WIDE = ", ".join(f"amount + {number}" for number in range(20))

# The definition, the error's code, and the text that its caret points at.
REFUSED = [
    (view("SELECT shop, status FROM sales GROUP BY shop"), "bad-grouping", "status"),
    (view("SELECT amount, COUNT(*) FROM sales"), "bad-grouping", "amount"),
    (view("SELECT shop FROM sales GROUP BY shop HAVING amount > 1"), "bad-grouping", "amount"),
    (view("SELECT amount + 1 AS next FROM sales GROUP BY amount + 2"), "bad-grouping", "amount"),
    (view("SELECT COUNT(*) AS n FROM sales GROUP BY n"), "bad-grouping", "n;"),
    (view("SELECT COUNT(*) FROM sales GROUP BY shpo"), "unknown-column", "shpo"),
    (view("SELECT SUM(shop) FROM sales"), "type-mismatch", "SUM"),
    (view("SELECT SUM(amount, 2) FROM sales"), "bad-call", "SUM"),
    (view("SELECT DISTINCT notes FROM shops"), "type-mismatch", "notes"),
    (view("SELECT AGGREGATE_LIST(amount) AS all_amounts FROM sales"), "type-mismatch", "AGGREGATE_LIST"),
    (view("SELECT STDDEV(shop) AS spread FROM sales"), "bad-expression", "STDDEV"),
    (view("SELECT ARRAY_AGG(shop) FROM sales"), "unsupported-sql", "ARRAY_AGG"),
    (view("SELECT STRING_AGG(amount, ',') FROM sales"), "type-mismatch", "STRING_AGG"),
    (view("SELECT JSON_ARRAY(AsList(id)) FROM sales"), "type-mismatch", "AsList"),
    (view("SELECT code FROM shops ORDER BY notes LIMIT 1"), "type-mismatch", "notes"),
    (view("SELECT id FROM sales WHERE amount * 2 IN (SELECT id FROM sales)"), "join-on-expression", "* 2"),
    (view("SELECT COUNT(*) OVER (ORDER BY at RANGE 1 PRECEDING) FROM sales"), "type-mismatch", "COUNT"),
    (view("SELECT (SELECT COUNT(*) FROM shops WHERE city < shop) FROM sales"), "join-without-equality", "sales"),
    (view("SELECT id FROM sales LIMIT 1", KEEPING), "history-miscounted", "LIMIT"),
    (view("SELECT shop, JSON_AGG(id) FROM sales GROUP BY shop", RECOMPUTE), "cannot-recompute", "JSON_AGG"),
    (view(f"SELECT {EXTREMES} FROM sales GROUP BY shop"), "too-complex", "GROUP"),
    (view(f"SELECT DISTINCT {WIDE} FROM sales"), "too-complex", "DISTINCT"),
    (view("SELECT COUNT(*) FROM shops h JOIN sales s ON s.shop = h.city", KEEPING), "history-miscounted", "sales"),
    (view("SELECT MAX(id) AS id FROM sales UNION ALL SELECT id FROM sales", KEEPING), "history-miscounted", "SELECT i"),
    (view("SELECT COUNT(*) FROM sales", RECOMPUTE), "cannot-recompute", "SELECT"),
    (view("SELECT id FROM sales", RECOMPUTE), "cannot-recompute", "CREATE"),
    (view("SELECT shop FROM sales GROUP BY shop", f"{RECOMPUTE} {KEEPING}"), "cannot-recompute", "CREATE"),
    (view("SELECT DISTINCT shop, status FROM sales", f"{RECOMPUTE} PRIMARY KEY (shop)"), "cannot-recompute", "CREATE"),
]


async def test_what_cannot_be_kept_is_refused_at_its_place(world):
    await world.sql(SALES, SHOPS)
    for definition, code, at in REFUSED:
        problems = (await world.engine(definition).validate()).problems
        [error] = [each for each in problems if each.severity == "error" and not each.code.startswith("missing-")]
        assert (error.code, definition[error.position.column - 1 :][: len(at)]) == (code, at), definition


async def test_the_key_is_the_least_that_tells_groups_apart(world):
    await world.sql(SALES, SHOPS)
    keys = {
        f"SELECT h.code, h.city, h.notes, COUNT(s.id) AS n {JOINED} GROUP BY h.code, h.city": "`code`",
        f"SELECT s.status, h.city, COUNT(*) AS n {JOINED} GROUP BY h.city, s.status": "`city`, `status`",
        "SELECT COUNT(*) AS n FROM sales": "`_mv_group0`",
        "SELECT shop, 'x' AS kind FROM sales GROUP BY 1, 2": "`shop`",
        "SELECT amount * 2 AS amount FROM sales GROUP BY amount": "`_mv_group1`",
    }
    for query, key in keys.items():
        [create] = [each for each in await world.engine(view(query)).setup(dry_run=True) if "TABLE `/local/v`" in each]
        assert f"PRIMARY KEY ({key})" in create, query


async def test_the_names_of_helpers_never_change(world):
    """With SKIP_DELETES, a name is all that leads to the view's history."""
    await world.sql(SALES)

    async def names(query):
        statements = await world.engine(view(query, KEEPING)).setup(dry_run=True)
        return re.findall(r"CREATE TABLE `/local/mv/helpers/(\w+)`", "\n".join(statements))

    first = await names("SELECT shop, SUM(amount) AS total, MAX(weight) AS most FROM sales GROUP BY shop")
    assert first == [f"v_75ef918d_0_036d4b2f_{role}1" for role in ("members", "deltas", "totals", "notices")]
    assert first == await names("SELECT s.shop, sum(s.amount) + 1, max(weight) FROM sales s WHERE id > 0 GROUP BY 1")
    assert first != await names("SELECT status, SUM(amount) AS total, MAX(weight) AS most FROM sales GROUP BY status")
