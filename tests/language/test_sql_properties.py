"""Damaged and random statements are refused with our own error, or else are stored and planned without a crash."""

import contextlib
import random
import re

import pytest

from materializer.errors import DefinitionError
from materializer.language import fingerprint, parse, render_view
from materializer.language.sql import keywords
from materializer.language.sql.folding import fold
from materializer.planning.clock.comparisons import CLOCK, CLOCK_NAME
from materializer.planning.groups.levels import Level, with_levels
from materializer.planning.lowering import parts
from materializer.planning.lowering.expressions import CannotLower
from tests.planning.support import CUSTOMERS, LINES, ORDERS

TABLES = {"orders": ORDERS, "customers": CUSTOMERS, "lines": LINES}
COLUMNS = {name: [column.name for column in table.columns] for name, table in TABLES.items()}
QUERIES = [
    "SELECT o.*, name FROM orders o LEFT JOIN customers c ON c.id = o.customer_id AND c.name <> o.code",
    "WITH p (a, b) AS (SELECT id, NULLIF(code, 'it''s') FROM orders WHERE NOT id IN (-2)) SELECT * FROM p ORDER BY a",
    "SELECT 1 AS k, id FROM orders UNION ALL (SELECT 2, n AS id FROM lines WHERE title LIKE 'a%' ESCAPE '!')",
    "SELECT CASE WHEN id BETWEEN 1 AND 2.5 THEN CAST(code AS Decimal(22, 9)) + 1 END x, #[ o.id ]# y FROM orders o",
    "SELECT n FROM lines, (orders JOIN customers USING (id)) WHERE order_id + 1 = id AND code IS NOT NULL",
    "SELECT DATE_TRUNC('day', DATE '2024-01-01' + INTERVAL '1' DAY, 'UTC'), Math::Abs(id)[0] FROM orders",
    "SELECT o.id, d.one FROM orders o LEFT JOIN (SELECT 1 one, order_id FROM lines) d ON 'a' || o.code = d.order_id",
    "SELECT id, SUM(id) FILTER (WHERE TRUE) OVER (PARTITION BY id ROWS 1 PRECEDING) FROM orders GROUP BY id LIMIT 1",
    "SELECT (SELECT JSON_ARRAYAGG(JSON_OBJECT('n': n) ORDER BY n) FROM lines WHERE order_id = o.id) FROM orders o",
    "SELECT id FROM orders o WHERE id NOT IN (SELECT n FROM lines WHERE title = code ORDER BY 1 LIMIT 2) OR id < NOW()",
    "SELECT LAG(id, 1, 0) OVER (ORDER BY code) FROM orders WHERE EXISTS (SELECT * FROM customers c WHERE c.id = code)",
]
PIECES = [
    *sorted(word for kind in keywords.TOKEN_TYPES for word in keywords.spellings(kind)),
    *";:,.=()-+*/%[]<>'`\"\\?$я\0",
    *("#[", "]#", "/*", "--", "::", "||", "1", "1e", "0x", "''", "id", "o", "orders", "lines", "DAY", "9" * 30, ""),
]


def lowered(view, branches):
    """The parts over real tables alone. Only a server can tell the columns of a level."""
    levels, last, _ = with_levels(view, branches, TABLES)
    first = (levels[0].grouping if isinstance(levels[0], Level) else levels[0].windowing).members if levels else last
    return parts.lowered(view, first, TABLES | {CLOCK_NAME: CLOCK}, [{}] * len(first))


def check(text):
    """Whether it was accepted."""
    try:
        parsed = parse(text)
    except DefinitionError as error:
        assert "error: " in str(error)
        return False
    for view in parsed.views.values():
        again = parse(render_view(view)).views[view.name]
        assert (again, fingerprint(again)) == (view, fingerprint(view))
        branches = fold(view.sql, COLUMNS).branches if view.sql else ()
        is_known = all(table.name in TABLES for table in view.tables)
        if branches and is_known and not list(parts.check_columns(branches, TABLES)):
            with contextlib.suppress(CannotLower):
                assert lowered(view, branches)
    return True


def damaged(chance):
    head = chance.choice(("CREATE MATERIALIZED VIEW v PRIMARY KEY (id) AS ", "CREATE ASYNC MATERIALIZED VIEW v AS "))
    words = re.findall(r"'[^']*'|\w+|::|#\[|\]#|\|\||<>|\S", head + chance.choice(QUERIES))
    for _ in range(chance.randint(0, 2)):
        start = chance.randrange(len(words))
        words[start : start + chance.randint(0, 2)] = [chance.choice(chance.choice((PIECES, words)))]
    return " ".join(words)


@pytest.mark.parametrize("seed", range(3))
def test_damaged_statements(seed):
    chance = random.Random(seed)
    accepted = sum(check(damaged(chance)) for _ in range(500))
    assert 50 < accepted < 450


def test_any_run_of_words():
    chance = random.Random(0)
    for _ in range(500):
        check(f"CREATE MATERIALIZED VIEW v AS SELECT {' '.join(chance.choices(PIECES, k=chance.randint(0, 8)))}")
