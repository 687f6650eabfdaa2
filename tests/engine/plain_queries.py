"""Random queries in plain SQL, over tables that have the integer columns id, x, y and v.

An expression has only the parentheses that the documented precedence needs, so a wrong precedence gives wrong rows.
"""

import enum
import itertools
from typing import NamedTuple

COLUMNS = ("id", "x", "y", "v")
# The two sides of an equality by which a table can be looked up. The last ones need bare columns.
SUMS = ("{}",) * 7 + ("{} + 1", "{} - 1", "3 - {}", "1 + {}")
CASTS = ("CAST({} AS BIGINT)", "CAST({} AS VARCHAR)", "'n' || CAST({} AS VARCHAR)")

Level = enum.IntEnum("Level", "OR AND NOT IS COMPARISON RANGE SUM PRODUCT SIGN ATOM")


class Term(NamedTuple):
    text: str
    level: Level = Level.ATOM

    def at(self, level):
        """As an operand that must bind at least so tightly."""
        return self.text if self.level >= level else f"({self.text})"


def _binary(left, operator, right, level):
    return Term(f"{left.at(level)} {operator} {right.at(level + 1)}", level)


class Expressions:
    """Over some cells, such as `m.x`. The numbers stay small, because DuckDB does not wrap."""

    def __init__(self, random, cells):
        self._random = random
        self._pick = random.choice
        self._cells = cells

    def number(self, depth):
        if depth <= 0 or self._random.random() < 0.25:
            return Term(self._pick(self._cells) if self._random.random() < 0.75 else self._pick("0123"))
        a, b, c = (self.number(depth - 1) for _ in range(3))
        match self._pick(("+", "-", "-", "*", "/", "%", "sign", "case", "subject", "call", "cast")):
            case "+" | "-" as operator:
                return _binary(a, operator, b, Level.SUM)
            case "*" | "/" | "%" as operator:
                return _binary(a, operator, b, Level.PRODUCT)
            case "sign":
                return Term(f"- {a.at(Level.SIGN)}", Level.SIGN)
            case "case":
                otherwise = self._pick(("", f" ELSE {b.text}"))
                return Term(f"CASE WHEN {self.condition(depth - 1).text} THEN {a.text}{otherwise} END")
            case "subject":
                return Term(f"CASE {a.text} WHEN {b.text} THEN 1 WHEN 2 THEN NULL ELSE {c.text} END")
            case "call":
                return Term(f"{self._pick(('COALESCE', 'NULLIF'))}({a.text}, {b.text})")
        return Term(f"CAST({a.text} AS INTEGER)")

    def condition(self, depth):
        if depth <= 0 or self._random.random() < 0.3:
            return self._predicate(depth)
        a, b = self.condition(depth - 1), self.condition(depth - 1)
        match self._pick(("AND", "AND", "OR", "OR", "OR", "NOT", "NOT", "IS", "=")):
            case "AND" | "OR" as operator:
                return _binary(a, operator, b, Level[operator])
            case "NOT":
                return Term(f"NOT {a.at(Level.NOT)}", Level.NOT)
            case "IS":
                return Term(f"{a.at(Level.IS + 1)} IS {self._not()}{self._pick(('TRUE', 'FALSE', 'NULL'))}", Level.IS)
        return Term(f"{a.at(Level.RANGE)} {self._pick(('=', '<>'))} {b.at(Level.RANGE)}", Level.COMPARISON)

    def _predicate(self, depth):
        a = self._pick(self._cells) if depth <= 0 else self.number(depth).text
        b, c = self.number(depth - 1).text, self.number(depth - 1).text
        match self._pick(("compare",) * 4 + ("null", "distinct", "between", "in", "like")):
            case "compare":
                return Term(f"{a} {self._pick(('=', '<>', '!=', '<', '<=', '>', '>='))} {b}", Level.COMPARISON)
            case "null":
                return Term(f"{a} IS {self._not()}NULL", Level.IS)
            case "distinct":
                return Term(f"{a} IS {self._not()}DISTINCT FROM {b}", Level.IS)
            case "between":
                return Term(f"{a} {self._not()}BETWEEN {b} AND {c}", Level.RANGE)
            case "in":
                return Term(f"{a} {self._not()}IN ({b}, {self._pick((c, '1', '2', 'NULL'))})", Level.RANGE)
        text = f"CAST({a} AS VARCHAR) || CAST({b} AS VARCHAR)"
        return Term(f"{text} {self._not()}LIKE '{self._pick(('1%', '%2', '_0', '%1%'))}'", Level.RANGE)

    def _not(self):
        return self._pick(("", "NOT "))


def cells_of(aliases):
    return [f"{alias}.{column}" for alias in aliases for column in COLUMNS]


class Queries:
    """A derived table has a table's four columns. It can be looked up by `id` and `x`, and its `v` may be anything."""

    _strictness = 1
    """Scales the chance of each condition that a query can do without."""

    def __init__(self, random, tables):
        self._random = random
        self._pick = random.choice
        self._tables = list(tables)

    def query(self):
        self._numbers = itertools.count()
        self._named = []
        kinds = self._random.choices(("cell", "cell", "number", "condition"), k=self._random.randint(1, 4))
        parts = [self._select(kinds) for _ in range(self._pick((1, 1, 1, 2, 2, 3)))]
        return f"{'WITH ' if self._named else ''}{', '.join(self._named)} {' UNION ALL '.join(parts)}".strip()

    def _chance(self, probability):
        return self._random.random() < probability

    def _over(self, aliases):
        return Expressions(self._random, cells_of(aliases))

    def _select(self, kinds):
        text, aliases, _ = self._from(self._pick((0, 1, 1, 2, 2, 3)), depth=2, may_unite=True)
        over = self._over(aliases)
        draws = {
            "cell": lambda: over.number(0),
            "number": lambda: over.number(3),
            "condition": lambda: over.condition(2),
        }
        outputs = [f"{draws[kind]().text} AS o{at}" for at, kind in enumerate(kinds)]
        return f"SELECT {', '.join(outputs)} {text}"

    def _from(self, joins, depth, may_unite, links=lambda _aliases: []):
        """FROM and WHERE, the aliases, and those of them that are not on the right of a LEFT JOIN.

        In a subquery, `links` gives the conditions that read the outer query.
        """
        source, alias = self._source(depth, may_unite)
        text, aliases, inner, where = f"FROM {source}", [alias], [alias], []
        for number in range(1, joins + 1):
            kind = self._pick(("JOIN", "LEFT JOIN", "LEFT JOIN", "," if number == joins else "INNER JOIN"))
            source, alias = self._source(depth, may_unite and kind != "LEFT JOIN")
            # A derived table may be entered by any of its inner tables, so these must lead to each other.
            on = self._on(alias, aliases if depth == 2 or kind == "LEFT JOIN" else inner, aliases)
            text += f", {source}" if kind == "," else f" {kind} {source} ON {' AND '.join(on)}"
            where += on if kind == "," else []
            aliases.append(alias)
            inner += [alias] if kind != "LEFT JOIN" else []
        where += links(aliases) + self._filters(aliases)
        if self._chance(0.3 * self._strictness):
            where.append(self._over(aliases).condition(2).at(Level.AND if where else Level.OR))
        elif aliases[-1] not in inner and self._chance(0.2 * self._strictness):
            where.append(f"{aliases[-1]}.{self._pick(COLUMNS)} IS NULL")
        return text + (f" WHERE {' AND '.join(where)}" if where else ""), aliases, inner

    def _filters(self, _aliases):
        return []

    def _on(self, alias, parents, earlier):
        parent = self._pick(parents)
        if self._chance(0.15):
            cast = self._pick(CASTS)
            sides = [cast.format(f"{alias}.id"), cast.format(f"{parent}.id")]
        else:
            own, theirs = self._pick(("id", "id", "x")), self._pick(("id", "x", "y"))
            sides = [self._pick(SUMS).format(f"{alias}.{own}"), self._pick(SUMS).format(f"{parent}.{theirs}")]
        terms = [" = ".join(self._random.sample(sides, 2))]
        for read in ([alias], [parent], [alias, self._pick(earlier)]):
            if self._chance(0.2 * self._strictness):
                terms.append(self._over(read).condition(1).at(Level.AND))
        if self._chance(0.1 * self._strictness):
            terms.append(f"{alias}.y = {self._pick(('1', f'{self._pick(earlier)}.y'))}")
        return self._random.sample(terms, len(terms))

    def _source(self, depth, may_unite):
        alias = f"t{next(self._numbers)}"
        if not self._chance(0.12 * depth):
            return f"{self._pick(self._tables)} {alias}", alias
        count = 2 if may_unite and self._chance(0.3) else 1
        query = " UNION ALL ".join(self._derived(depth - 1) for _ in range(count))
        if self._chance(0.6):
            return f"({query}) {alias}", alias
        self._named.append(f"{alias} AS ({query})")
        return alias, alias

    def _derived(self, depth):
        text, aliases, inner = self._from(self._pick((0, 0, 1, 1, 2)), depth, may_unite=False)
        outputs = (
            f"{self._pick(inner)}.id",
            self._pick(SUMS).format(f"{self._pick(inner)}.x"),
            f"{self._pick(inner)}.y",
            self._pick((self._over(aliases).number(2).text, f"{aliases[-1]}.v", "1")),
        )
        return f"SELECT {', '.join(f'{value} AS {name}' for value, name in zip(outputs, COLUMNS, strict=True))} {text}"
