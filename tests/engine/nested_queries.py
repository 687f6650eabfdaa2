"""Random queries with subqueries, documents, windows and the clock, over tables that also have a time, `ts`.

Each has one right result. A subquery that must give one value has one row at most, and where the order of rows matters,
those that tie are alike in all that is read of them.
"""

import contextlib
import itertools
import re

from tests.engine.grouped_queries import GroupedQueries
from tests.engine.plain_queries import COLUMNS, SUMS, Expressions, Level, cells_of

COMPARING = ("=", "<>", "<", "<=", ">", ">=")
RANKS = ("ROW_NUMBER", "ROW_NUMBER", "RANK", "DENSE_RANK")
TOPS = ("{} <= 2", "{} <= 2", "{} = 1", "{} = 1", "{} = 2", "3 > {}", "{} BETWEEN 2 AND 3", "{} IN (1, 3)")
DIRECTIONS = ("", "", "", " DESC", " DESC", " NULLS LAST", " DESC NULLS FIRST")
BOUNDS = ("UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW", "1 FOLLOWING", "UNBOUNDED FOLLOWING")
NOW = ("NOW()", "CURRENT_TIMESTAMP", "CurrentUtcTimestamp()")
AGAINST_THE_CLOCK = (
    "{time} {compared} {now}",
    "{now} {compared} {time}",
    "{time} {compared} {now} - {hours}",
    "{time} + {hours} {compared} {now}",
    "{now} - {time} {compared} {hours}",
    "{time} BETWEEN {now} - {hours} AND {now}",
    "{now} NOT BETWEEN {time} AND {time} + {hours}",
    "CAST({time} AS DATE) {compared} CURRENT_DATE",
    "{time} {compared} DATE_TRUNC('day', {now})",
    "DATE_TRUNC('day', {time}) {compared} DATE_TRUNC('hour', {now} - {hours})",
)


def linkable(aliases):
    """The cells by which rows can be looked up."""
    return [f"{alias}.{column}" for alias in aliases for column in ("id", "x", "y")]


class NestedQueries(GroupedQueries):
    """`keys` has each table's primary key. A derived table has `ts` too.

    A query has at most `most` forms, since each costs helper tables. `forms` then names them, and where they stand.
    """

    _strictness = 0.35  # With the forms' own conditions, many views would stay empty.

    def __init__(self, random, keys, most):
        super().__init__(random, keys)
        self._table_keys = keys
        self._most = most

    def query(self):
        shapes = (self._listing,) * 7 + (self._windows,) * 3 + (self._first_rows, self._by_key, self._joined_documents)
        shapes += (self._roll_up, self._roll_up, self._over_groups, self._pick((self._distinct, self._union)))
        shape = self._pick(shapes)
        while True:
            self._numbers, self._named, self._row_keys = itertools.count(), [], {}
            self._left, self._around, self.forms = self._most, [], set()
            body = shape()
            if self._left < self._most:
                return f"WITH {', '.join(self._named)} {body}" if self._named else body

    def _may(self, probability):
        return self._left > 0 and self._chance(probability)

    @contextlib.contextmanager
    def _form(self, family, *details, cost=1):
        self._left -= cost
        self.forms |= {family, *(f"{family}: {each}" for each in details)}
        self.forms |= {f"{family} in {each}" for each in self._around}
        with self._within(family):
            yield

    @contextlib.contextmanager
    def _within(self, place):
        self._around.append(place)
        yield
        self._around.pop()

    def _plain(self, cells):
        return Expressions(self._random, cells)

    def _order(self, cells):
        return "ORDER BY " + ", ".join(cell + self._pick(DIRECTIONS) for cell in dict.fromkeys(cells))

    def _shuffled(self, cells):
        return self._random.sample(cells, len(cells))

    # Whole queries

    def _listing(self):
        kinds = self._random.choices(("number", "number", "truth", "document", "cell"), k=self._pick((1, 2, 2)))
        if self._chance(0.85):
            return self._select(kinds)
        with self._within("union"):
            return f"{self._select(kinds)} UNION ALL {self._select(kinds)}"

    def _select(self, kinds):
        text, aliases = self._rows()
        cells, times = linkable(aliases), [f"{alias}.ts" for alias in aliases]
        draws = {
            "cell": lambda: self._pick(cells_of(aliases)),
            "number": lambda: self._scalar(cells) if self._may(0.7) else self._number(aliases),
            "truth": lambda: self._test(cells, times) if self._may(0.8) else self._plain(cells).condition(1).text,
            "document": lambda: self._document(cells),
        }
        with self._within("output"):
            outputs = [f"{aliases[0]}.id", f"{aliases[-1]}.v", *(draws[kind]() for kind in kinds)]
        return f"SELECT {_numbered(outputs)} {text}"

    def _windows(self):
        with self._form("window"):
            text, columns, key = self._sortable()
            first = self._window(columns, key)
            calls = [self._over_window(columns, first, may_count_rows=True, is_whole=False)]
            for _ in range(self._pick((0, 1, 2))):
                window = self._window(columns, key) if self._may(0.3) else first
                self._left -= window is not first
                calls.append(self._over_window(columns, window, may_count_rows=bool(key), is_whole=False))
        outputs, shared = _numbered([*columns[:4], *calls]), f"OVER ({''.join(first[:2])})"
        if shared in outputs and self._chance(0.3):
            self.forms.add("window: named")
            return f"SELECT {outputs.replace(shared, 'OVER w')} {text} WINDOW w AS {shared.removeprefix('OVER ')}"
        return f"SELECT {outputs} {text}"

    def _first_rows(self):
        if self._chance(0.5):
            return self._limited()
        with self._form("limit"):
            match self._pick(("distinct", "union", "groups")):
                case "distinct":
                    count, body = 2, f"SELECT DISTINCT {self._values(2)}"
                case "union":
                    count, body = (
                        2,
                        f"SELECT {self._values(2)} UNION{self._pick(('', ' ALL'))} SELECT {self._values(2)}",
                    )
                case _:
                    count, body = 5, self._groups_as_a_table()
        return f"{body} {self._order(self._shuffled([str(at + 1) for at in range(count)]))} {self._limit()}"

    def _by_key(self):
        """Subqueries and windows over groups."""
        text, aliases = self._rows()
        keys = self._random.sample(linkable(aliases), 2)
        outputs = [*keys, self._aggregate(aliases)]
        if self._chance(0.5):
            with self._within("group"):
                outputs.append(self._scalar(keys))
        else:
            with self._form("window", "over groups"):
                total = self._whole(aliases)
                call = self._pick((f"SUM({total})", f"LAG({total})", "ROW_NUMBER()"))
                partition = self._pick(("", f"PARTITION BY {keys[0]} "))
                outputs.append(f"{call} OVER ({partition}{self._order([total, *keys][self._pick((0, 1)) :])})")
        return f"SELECT {_numbered(outputs)} {text} GROUP BY {', '.join(keys)}{self._having(aliases, keys)}"

    def _joined_documents(self):
        with self._within("derived table"):
            text, aliases = self._rows()
            key = self._pick(linkable(aliases))
            groups = f"SELECT {key} AS id, {self._array(linkable(aliases))} AS items {text} GROUP BY {key}"
        source, alias = self._source(0, may_unite=False)
        join = f"{self._pick(('JOIN', 'LEFT JOIN'))} ({groups}) g ON g.id = {self._pick(linkable([alias]))}"
        return f"SELECT {alias}.id AS o0, JSON_OBJECT('v': {alias}.v, 'items': g.items) AS o1 FROM {source} {join}"

    # Where the forms stand in the clauses of other queries

    def _rows(self):
        return self._from(self._pick((0, 0, 0, 1, 1)), self._pick((0, 0, 0, 1)), may_unite=True)[:2]

    def _filters(self, aliases):
        if not self._may(0.3):
            return []
        with self._within("filter"):
            return [self._test_of(aliases)]

    def _on(self, alias, parents, earlier):
        terms = super()._on(alias, parents, earlier)
        if self._may(0.25):
            with self._within("ON"):
                terms.append(self._test_of([self._pick((alias, alias, self._pick(parents)))]))
        return terms

    def _number(self, aliases):
        if not self._may(0.15):
            return super()._number(aliases)
        cell = self._pick(cells_of(aliases))
        if self._chance(0.5):
            return f"CASE WHEN {self._test_of(aliases)} THEN {cell} ELSE 1 - {cell} END"
        return f"{cell} + {self._scalar(linkable(aliases))}"

    def _filter(self, aliases):
        return f" FILTER (WHERE {self._test_of(aliases)})" if self._may(0.1) else super()._filter(aliases)

    def _call(self, function, aliases):
        with self._within("aggregate"):
            return super()._call(function, aliases)

    def _roll_up(self):
        with self._within("group"):
            return super()._roll_up()

    def _union(self):
        with self._within("union"):
            return super()._union()

    def _aggregate(self, aliases):
        if self._may(0.4):
            return self._pick((self._array, self._array, self._text))(linkable(aliases))
        return super()._aggregate(aliases)

    def _having(self, aliases, keys=()):
        if not self._may(0.2):
            return super()._having(aliases)
        with self._within("HAVING"):
            times = [f"{self._pick(('MIN', 'MAX'))}({self._pick(aliases)}.ts)"]
            return f" HAVING {self._test(keys, times) if keys else self._against_the_clock(times)}"

    # Derived tables

    def _source(self, depth, may_unite):
        if self._may(0.15):
            alias = f"t{next(self._numbers)}"
            with self._within("derived table"):
                query = self._pick((self._windowed, self._top, self._top, self._limited, self._derived))()
            return f"({query}) {alias}", alias
        source, alias = super()._source(depth, may_unite)
        if key := self._table_keys.get(source.split()[0]):
            self._row_keys[alias] = [f"{alias}.{name}" for name in key]
        return source, alias

    def _derived(self, depth=0):
        with self._within("derived table"):
            if self._may(0.3):
                return f"SELECT * FROM ({self._pick((self._windowed, self._top, self._limited))()}) r"
            if self._may(0.3):
                self._left -= self._left < self._most
                return self._groups_as_a_table()
            text, aliases, inner = self._from(self._pick((0, 0, 1)), depth, may_unite=False)
            columns = self._columns(aliases, inner)
            columns[3] = self._scalar(linkable(inner)) if self._may(0.5) else self._number(aliases)
        return f"SELECT {_as_a_table(columns)} {text}"

    def _groups_as_a_table(self):
        with self._within("group"):
            text, aliases, _ = self._from(self._pick((0, 0, 0, 1)), depth=0, may_unite=False)
            keys = self._random.sample(linkable(aliases), self._pick((1, 1, 2)))
            x, y, ts = (f"{self._pick(('MIN', 'MAX'))}({self._pick(aliases)}.{name})" for name in ("x", "v", "ts"))
            outputs = _as_a_table([keys[0], (*keys, x)[1], y, self._whole(aliases), ts])
            return f"SELECT {outputs} {text} GROUP BY {', '.join(keys)}{self._having(aliases, keys)}"

    def _columns(self, aliases, inner):
        return [f"{self._pick(aliases if name in ('v', 'ts') else inner)}.{name}" for name in (*COLUMNS, "ts")]

    # Windows

    def _sortable(self):
        """FROM and WHERE, five cells to read, and the cells that tell the rows apart, if any are known to."""
        text, aliases, inner = self._from(self._pick((0, 0, 0, 1)), self._pick((0, 0, 0, 1)), may_unite=True)
        is_keyed = all(alias in self._row_keys for alias in aliases)
        key = [cell for alias in aliases for cell in self._row_keys[alias]] if is_keyed else []
        return text, self._columns(aliases, inner), key

    def _window(self, columns, key):
        """Its PARTITION BY, an ORDER BY that may leave ties, and whether it leaves none that matter."""
        forms = ("{}", "{}", "{}", "{} % 2", "{} > 1")
        count = self._pick((0, 1, 1, 1, 1, 2))
        partition = ", ".join(self._pick(forms).format(cell) for cell in self._random.sample(columns[:4], count))
        cells = self._random.sample(columns, self._pick((0, 1, 1, 2)))
        if is_total := self._chance(0.65):
            cells += self._shuffled(key or columns)
        return f"PARTITION BY {partition} " if partition else "", self._order(cells) if cells else "", is_total

    def _over_window(self, columns, window, *, may_count_rows, is_whole):
        """Rows that are alike may be counted in either order, so then only one function may count them."""
        partition, order, is_total = window
        counts_rows = is_total and may_count_rows
        cell, other = self._random.sample(columns[:4], 2)
        kinds = ["aggregate"] * 3 + ["rank"] * bool(order) + ["rank", "neighbour", "neighbour", "value"] * counts_rows
        frame = ""
        match kind := self._pick(kinds):
            case "rank":
                calls = ["RANK()", "DENSE_RANK()", *["PERCENT_RANK()", "CUME_DIST()"] * (not is_whole)]
                call = self._pick(calls + ["ROW_NUMBER()", "NTILE(2)", "NTILE(3)"] * counts_rows)
            case "neighbour":
                call = f"{self._pick(('LAG', 'LEAD'))}({cell}{self._pick(('', '', ', 2', ', 1, 7', f', 2, {other}'))})"
            case "value":
                call = self._pick(("FIRST_VALUE({})", "LAST_VALUE({})", "NTH_VALUE({}, 2)")).format(cell)
            case _:
                names = ["SUM", "SUM", "MIN", "MAX", "COUNT", *["AVG", "VAR_POP", "STDDEV_SAMP"] * (not is_whole)]
                call = self._pick(("COUNT(*)", *(f"{name}({cell})" for name in names)))
                if self._may(0.1):
                    call += f" FILTER (WHERE {self._test(columns[:3], columns[4:])})"
                elif self._chance(0.15):
                    call += f" FILTER (WHERE {self._plain(columns[:4]).condition(0).text})"
        if kind in ("aggregate", "value") and order and self._chance(0.7):
            unit = self._pick(["GROUPS", "RANGE", *["ROWS"] * 3 * counts_rows])
            has_distances = unit != "RANGE" or "," not in order
            bounds = [each for each in BOUNDS if has_distances or not each[0].isdigit()]
            if unit == "RANGE" and ".ts" in order:
                bounds = [re.sub(r"\d", lambda n: f"INTERVAL '{6 * int(n[0])}' HOUR", each) for each in bounds]
            start = self._random.randrange(len(bounds) - 1)
            frame = f" {unit} BETWEEN {bounds[start]} AND {self._pick(bounds[max(start, 1) :])}"
            self.forms.add(f"window: {unit}")
        self.forms.add(f"window: {kind}")
        call = f"{call} OVER ({partition}{order}{frame})"
        return f"CAST({call} AS INTEGER)" if is_whole else call

    def _windowed(self):
        with self._form("window"):
            text, columns, key = self._sortable()
            value = self._over_window(columns, self._window(columns, key), may_count_rows=True, is_whole=True)
        return f"SELECT {_as_a_table([*columns[:3], value, columns[4]])} {text}"

    def _top(self):
        with self._form("top N"):
            text, columns, key = self._sortable()
            partition, order, is_total = window = self._window(columns, key)
            rank = f"{self._pick(RANKS if is_total else RANKS[2:])}() OVER ({partition}{order})"
            value = self._pick((columns[3], rank))
            if self._chance(0.3):
                value = self._over_window(columns, window, may_count_rows=bool(key), is_whole=True)
            elif not key:
                value = columns[3]
        ranked = f"SELECT {_as_a_table([*columns[:3], value, columns[4]])}, {rank} AS place {text}"
        return f"SELECT r.id, r.x, r.y, r.v, r.ts FROM ({ranked}) r WHERE {self._pick(TOPS).format('r.place')}"

    def _limited(self):
        with self._form("limit"):
            text, columns, key = self._sortable()
        order = self._order([self._pick(columns), *self._shuffled(key or columns)])
        return f"SELECT {_as_a_table(columns)} {text} {order} {self._limit()}"

    def _limit(self):
        return f"LIMIT {self._pick((1, 2, 2, 3))}{self._pick(('', '', ' OFFSET 1'))}"

    # Subqueries

    def _inner_rows(self, outer):
        """A subquery's FROM and WHERE, its aliases, and its side of each equality with one of the `outer` cells."""
        own = []

        def links(aliases):
            terms = []
            for _ in range(self._pick((0, 1, 1, 1, 1, 1, 1, 1, 2))):
                own.append(self._pick(SUMS).format(self._pick(cells_of(aliases))))
                linked = self._pick(SUMS).format(self._pick(outer))
                terms.append(" = ".join(self._shuffled([own[-1], linked])))
            self.forms.add("subquery: correlated" if own else "subquery: not correlated")
            if own and linked in outer and self._chance(0.1):
                terms.append(f"{self._pick(cells_of(aliases))} {self._pick(COMPARING[1:])} {linked}")
            elif own and linked in outer and self._may(0.1):
                with self._form("subquery", "linked to the outermost query"):
                    where = f"s.x = {linked} AND s.y = {self._pick(linkable(aliases))}"
                    terms.append(f"{self._not()}EXISTS (SELECT 1 FROM {self._pick(self._tables)} s WHERE {where})")
            if self._chance(0.1):
                terms.append(f"{self._pick(outer)} {self._pick(('> 0', '<> 1', 'IS NOT NULL'))}")
            return terms

        text, aliases, _ = self._from(self._pick((0, 0, 0, 0, 1)), self._pick((0, 0, 0, 1)), True, links)
        return text, aliases, own

    def _scalar(self, outer):
        kind = self._pick(("total", "total", "total", "by key", "LIMIT 1", "LIMIT 1", "one group"))
        with self._form("subquery", "scalar", kind):
            if kind == "by key":
                return self._value_by_key(outer)
            text, aliases, own = self._inner_rows(outer)
            if kind == "LIMIT 1":
                cell, first = self._random.sample(cells_of(aliases), 2)
                value = self._pick((cell, cell, f"COALESCE({cell}, {self._pick(outer)})"))
                return (
                    f"(SELECT {value} {text} {self._order([first, cell])} LIMIT 1{self._pick(('', '', ' OFFSET 1'))})"
                )
            value = self._whole(aliases) + self._pick(("", "", "", f" + {self._pick(outer)}"))
            group_by = f" GROUP BY {own[0]}" if kind == "one group" and own else ""
            return f"(SELECT {value} {text}{group_by}{self._having(aliases)})"

    def _value_by_key(self, outer):
        table, alias = self._pick(self._tables), f"t{next(self._numbers)}"
        where = [f"{alias}.id = {self._pick(SUMS).format(self._pick(outer))}"]
        for name in self._table_keys[table][1:]:
            where.append(f"{alias}.{name} {self._pick(('= 0', '< 1', f'= {self._pick(outer)}'))}")
        where += self._filters([alias])
        value = self._number([alias])
        value = self._pick((value, value, f"COALESCE({value}, {self._pick(outer)})"))
        return f"(SELECT {value} FROM {table} {alias} WHERE {' AND '.join(where)})"

    def _time(self, outer):
        with self._form("subquery", "scalar", "a time against the clock"):
            text, aliases, _ = self._inner_rows(outer)
            time = f"{self._pick(aliases)}.ts"
            if self._chance(0.4):
                return f"(SELECT {time} {text} {self._order([self._pick(cells_of(aliases)), time])} LIMIT 1)"
            return f"(SELECT {self._pick(('MIN', 'MAX'))}({time}) {text}{self._having(aliases)})"

    def _not(self):
        return self._pick(("", "NOT "))

    def _test_of(self, aliases):
        return self._test(linkable(aliases), [f"{alias}.ts" for alias in aliases])

    def _test(self, cells, times):
        """A condition that binds as tightly as AND."""
        negated = self._not()
        match kind := self._pick(("EXISTS",) * 3 + ("IN",) * 3 + ("scalar", "scalar", "text", "time") + ("clock",) * 5):
            case "EXISTS":
                with self._form("subquery", f"{negated}EXISTS"):
                    test = f"{negated}EXISTS ({self._members(cells)})"
            case "IN":
                with self._form("subquery", f"{negated}IN"):
                    test = f"{self._pick(SUMS).format(self._pick(cells))} {negated}IN ({self._members(cells)})"
            case "scalar":
                test = f"{self._scalar(cells)} {self._pick(COMPARING)} {self._pick((*cells, '1', '2'))}"
            case "text":
                test = f"{self._collected(cells, self._text)} {negated}LIKE '{self._pick(('1%', '%2', '%,%'))}'"
            case "time":
                test = self._against_the_clock([self._time(cells)])
            case _:
                test = self._against_the_clock(times)
        if self._chance(0.25):
            self.forms.add(f"{'clock' if kind == 'clock' else 'subquery'}: under OR")
            other = self._test(cells, times) if self._may(0.3) else self._plain(cells).condition(0).at(Level.AND)
            return f"{self._pick(('', '', 'NOT '))}({' OR '.join(self._shuffled([test, other]))})"
        return test

    def _members(self, outer):
        """A query of one column, for EXISTS or IN."""
        text, aliases, _ = self._inner_rows(outer)
        cell, other = self._random.sample(cells_of(aliases), 2)
        match self._pick(("rows",) * 4 + ("union", "window", "groups", "totals", "first")):
            case "union":  # Its parts must be linked alike.
                self.forms.add("subquery: union")
                return f"SELECT {cell} AS o {text} UNION{self._pick(('', ' ALL'))} SELECT {other} AS o {text}"
            case "window":
                with self._form("window"):
                    columns = self._columns(aliases, aliases)
                    call = self._over_window(columns, self._window(columns, []), may_count_rows=True, is_whole=True)
                return f"SELECT {call} {text}"
            case "groups":
                return f"SELECT {cell} {text} GROUP BY {cell}{self._having(aliases)}"
            case "totals":
                return f"SELECT {self._whole(aliases)} {text}{self._pick(('', f' GROUP BY {other}'))}"
            case "first":
                return f"SELECT {cell} {text} {self._order([other, cell])} {self._limit()}"
        return f"SELECT {self._pick(('', '', '', 'DISTINCT '))}{self._number(aliases)} {text}"

    # Documents

    def _document(self, cells):
        """It depends only on these cells."""

        def value():
            cell = self._pick(cells)
            if self._may(0.6):
                return self._pick((self._scalar, self._children, self._children, self._children))(cells)
            return self._pick((cell, cell, f"{cell} > 1", f"'\"' || CAST({cell} AS VARCHAR)", f"JSON_ARRAY({cell})"))

        kind = self._pick(("JSON_OBJECT", "JSON_OBJECT", "JSON_ARRAY"))
        with self._form("document", kind, cost=0):
            names = ("'z': ", "'k': ") if kind == "JSON_OBJECT" else ("", "")
            return f"{kind}({', '.join(name + value() for name in names)})"

    def _children(self, outer):
        if self._chance(0.25):
            return self._collected(outer, self._text)
        return self._pick(("{}", "COALESCE({}, JSON_ARRAY())")).format(self._collected(outer, self._array))

    def _collected(self, outer, aggregate):
        with self._form("subquery", "scalar", "total", cost=0):
            self._left -= 1
            text, aliases, _ = self._inner_rows(outer)
            self._left += 1
            return f"(SELECT {aggregate(linkable(aliases))} {text})"

    def _array(self, cells):
        with self._form("document", "JSON_ARRAYAGG"):
            read = self._random.sample(cells, 2)
            if self._chance(0.15):
                return f"JSON_ARRAYAGG(DISTINCT {read[0]} {self._order(read[:1])})"
            value = self._document(read) if self._chance(0.5) else read[0]
            return f"JSON_ARRAYAGG({value} {self._order([self._pick(cells), *read])}){self._only_some(cells)}"

    def _text(self, cells):
        with self._form("document", "STRING_AGG"):
            value = f"CAST({self._pick(cells)} AS VARCHAR)"
            if self._chance(0.25):
                return f"STRING_AGG(DISTINCT {value}, ',' {self._order([value])})"
            return f"STRING_AGG({value}, ',' {self._order([self._pick(cells), value])}){self._only_some(cells)}"

    def _only_some(self, cells):
        return f" FILTER (WHERE {self._plain(cells).condition(0).text})" if self._chance(0.2) else ""

    # The clock

    def _against_the_clock(self, times):
        with self._form("clock"):
            hours = f"INTERVAL '{self._pick((1, 6, 12))}' HOUR"
            parts = {
                "time": self._pick(times),
                "now": self._pick(NOW),
                "compared": self._pick(COMPARING + COMPARING[2:]),
            }
            return self._pick(AGAINST_THE_CLOCK).format(hours=hours, **parts)


def _numbered(values):
    return ", ".join(f"{value} AS o{at}" for at, value in enumerate(values))


def _as_a_table(values):
    return ", ".join(f"{value} AS {name}" for value, name in zip(values, (*COLUMNS, "ts"), strict=True))
