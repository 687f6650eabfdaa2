"""Random queries that group, over the tables of `plain_queries`."""

import itertools

from tests.engine.plain_queries import Queries, cells_of

FOLDED = ("COUNT", "SUM", "SUM", "MIN", "MIN", "MAX", "MAX")


class GroupedQueries(Queries):
    """Any derived table may group too. Each aggregate has one right result, whatever the order of its rows."""

    def query(self):
        self._numbers = itertools.count()
        self._named = []
        shapes = (self._roll_up,) * 8 + (self._over_groups,) * 4 + (self._distinct, self._union, self._two_roll_ups)
        body = self._pick(shapes)()
        return f"WITH {', '.join(self._named)} {body}" if self._named else body

    def recomputable(self):
        """One SELECT that groups by a plain column of its main table, as OPTIONS RECOMPUTE asks."""
        self._numbers = itertools.count()
        text, aliases, _ = self._from(self._pick((0, 1, 1, 2)), depth=0, may_unite=False)
        keys = [self._pick(cells_of(aliases[:1])), *self._keys(aliases, self._pick((0, 0, 1)))]
        return self._grouped(text, aliases, list(dict.fromkeys(keys)))

    def _rows(self):
        depth = self._pick((0, 0, 0, 2))
        return self._from(self._pick((0, 0, 1, 1, 1, 2)), depth, may_unite=True)[:2]

    def _roll_up(self):
        text, aliases = self._rows()
        return self._grouped(text, aliases, self._keys(aliases, self._pick((0, 1, 1, 1, 1, 2, 2))))

    def _grouped(self, text, aliases, keys):
        outputs = [f"{key} AS k{at}" for at, key in enumerate(keys)]
        names = [self._pick((key, f"k{at}", str(at + 1))) for at, key in enumerate(keys)]
        if keys and self._chance(0.1):  # The last key is not selected.
            outputs, names = outputs[:-1], [*names[:-1], keys[-1]]
        outputs += [f"{self._aggregate(aliases)} AS o{at}" for at in range(self._random.randint(1, 4))]
        group_by = f" GROUP BY {', '.join(names)}" if keys else ""
        return f"SELECT {', '.join(outputs)} {text}{group_by}{self._having(aliases)}"

    def _over_groups(self):
        """Groups that are joined to a table, on either side; or grouped again; or both."""
        groups, other = f"t{next(self._numbers)}", f"t{next(self._numbers)}"
        sources = [(f"({self._groups_as_a_table()})", groups), (self._pick(self._tables), other)]
        (first, parent), (second, alias) = self._random.sample(sources, 2)
        on = " AND ".join(self._on(alias, [parent], [parent]))
        text = f"FROM {first} {parent} {self._pick(('JOIN', 'LEFT JOIN'))} {second} {alias} ON {on}"
        aliases = [groups, other]
        match self._pick(("joined", "joined", "again", "again", "both")):
            case "joined":
                return f"SELECT {other}.id AS o0, {groups}.id AS o1, {groups}.y AS o2, {groups}.v AS o3 {text}"
            case "again":
                text, aliases = f"FROM {sources[0][0]} {groups}", [groups]
        return self._grouped(text, aliases, self._keys(aliases, self._pick((0, 1, 1))))

    def _values(self, count):
        text, aliases = self._rows()
        return f"{', '.join(f'{self._number(aliases)} AS o{at}' for at in range(count))} {text}"

    def _distinct(self):
        return f"SELECT DISTINCT {self._values(self._pick((1, 2)))}"

    def _union(self):
        count = self._pick((1, 2))
        return f"SELECT {self._values(count)} UNION SELECT {self._values(count)}"

    def _two_roll_ups(self):
        return f"{self._groups_as_a_table()} {self._pick(('UNION ALL', 'UNION'))} {self._groups_as_a_table()}"

    def _derived(self, depth):
        return self._groups_as_a_table() if self._chance(0.3) else super()._derived(depth)

    def _groups_as_a_table(self):
        text, aliases, _ = self._from(self._pick((0, 0, 0, 1)), depth=0, may_unite=False)
        cells = cells_of(aliases)
        keys = self._random.sample(cells, self._pick((1, 1, 2)))
        extremes = [f"{self._pick(('MIN', 'MAX'))}({self._pick(cells)})" for _ in range(2)]
        outputs = f"{keys[0]} AS id, {(*keys, extremes[0])[1]} AS x, {extremes[1]} AS y, {self._whole(aliases)} AS v"
        return f"SELECT {outputs} {text} GROUP BY {', '.join(keys)}{self._having(aliases)}"

    def _keys(self, aliases, count):
        forms = ("{}",) * 6 + ("{} % 2", "COALESCE({}, 0)", "{} > 1", "CAST({} AS VARCHAR)", "{} + {}")
        cells = cells_of(aliases)
        return list(dict.fromkeys(self._pick(forms).format(*self._random.sample(cells, 2)) for _ in range(count)))

    def _number(self, aliases):
        cell = self._pick(cells_of(aliases))
        return cell if self._chance(0.75) else f"{cell} - ({self._over(aliases).number(1).text})"

    def _filter(self, aliases):
        return f" FILTER (WHERE {self._over(aliases).condition(0).text})" if self._chance(0.15) else ""

    def _call(self, function, aliases):
        distinct = "DISTINCT " if self._chance(0.12) else ""
        return f"{function}({distinct}{self._number(aliases)}){self._filter(aliases)}"

    def _whole(self, aliases):
        """An aggregate as a signed integer, since YQL's counts are unsigned."""
        call = "COUNT(*)" if self._chance(0.3) else self._call(self._pick(FOLDED), aliases)
        return f"CAST({call} AS INTEGER)"

    def _aggregate(self, aliases):
        one, other = self._random.sample(cells_of(aliases), 2)
        match self._pick((*FOLDED, "AVG", "rows", "rows", "by", "truth", "text", "expression", "recomputed")):
            case "rows":
                return f"COUNT(*){self._filter(aliases)}"
            case "by":  # Rows that tie have the same value.
                value = f"COALESCE({one}, 9)"
                return f"{self._pick(('MIN_BY', 'MAX_BY'))}({value}, {other} * 100 + {value}){self._filter(aliases)}"
            case "truth":
                return f"{self._pick(('BOOL_AND', 'BOOL_OR', 'COUNT_IF'))}({self._over(aliases).condition(0).text})"
            case "text":
                return f"{self._pick(('MIN', 'MAX'))}(CAST({one} AS VARCHAR) || CAST({other} AS VARCHAR))"
            case "expression":
                return f"{self._whole(aliases)} {self._pick('+-*')} COALESCE({self._whole(aliases)}, 5)"
            case "recomputed":
                return f"{self._pick(('VAR_POP', 'STDDEV_POP'))}({one}){self._filter(aliases)}"
            case function:
                return self._call(function, aliases)

    def _having(self, aliases):
        test = self._pick(("> 1", "> 1", "<= 2", "<> 1", "IS NOT NULL"))
        return f" HAVING {self._whole(aliases)} {test}" if self._chance(0.2) else ""
