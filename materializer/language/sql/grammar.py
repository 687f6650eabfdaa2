# ruff: noqa: F811, F821, RUF012
# mypy: disable-error-code="misc, name-defined, no-redef, no-untyped-def, no-untyped-call, untyped-decorator"
"""The grammar of a view in plain SQL, with its closing semicolon. Operators bind as in standard SQL."""

import attrs
from sly import Parser

from materializer.errors import Position
from materializer.language import leaves, tree
from materializer.language.lalr import UnexpectedToken, appended
from materializer.language.limits import MAX_NESTING
from materializer.language.script import Script
from materializer.language.sql import calls, keywords, literals

_OTHER_SPELLINGS = {"==": "=", "<>": "!=", "RLIKE": "REGEXP"}


class TooDeep(Exception):
    """Nesting beyond the limit, at `index` in the text."""

    def __init__(self, index: int) -> None:
        self.index = index


@attrs.frozen
class HeadClause:
    """One clause between a view's name and its AS. `name` is that of an index or a destination."""

    word: str
    position: Position
    name: str = ""
    columns: tuple[str, ...] = ()
    places: tuple[Position, ...] = ()
    options: tuple[tuple[str, Position, bytes], ...] = ()


@attrs.frozen
class ParsedView:
    """A statement as the grammar reads it. `query_index` is where its query begins in the text."""

    query: tree.NamedQuery
    clauses: tuple[HeadClause, ...]
    query_index: int


def _unzipped(names: list[tree.Name]) -> tuple[tuple[str, ...], tuple[Position, ...]]:
    return tuple(each.name for each in names), tuple(each.position for each in names)


class _Run(list[tree.Expression]):
    """The operands of a run of AND, OR or `||` while it grows. Appending in place keeps a long one linear."""

    def __init__(self, operator: str, first: tree.Expression, index: int) -> None:
        super().__init__([first])
        self.operator = operator
        self.start = index


class SqlParser(Parser):
    """The parser of one statement, which gives a `ParsedView`."""

    tokens = {"NAME", "QUOTED", "NUMBER", "STRING", "EXPRESSION", "COMPARISON", "OPERATOR", "MODULE"}
    tokens |= keywords.TOKEN_TYPES

    def __init__(self, script: Script, *, is_async: bool) -> None:
        self.script = script
        self.is_async = is_async

    def error(self, token):
        raise UnexpectedToken(token.index)

    def at(self, p, symbol=0):
        return self.script.position(p._slice[symbol].index)

    def node(self, kind, p, *fields, operands=(), symbol=0, **more):
        """A node at one symbol of the rule, which for an operation is its operator."""
        node = kind(*fields, operands=tuple(operands), position=self.at(p, symbol), **more)
        if node.depth > MAX_NESTING:
            raise TooDeep(p._slice[symbol].index)
        return node

    def operation(self, p, operator, *operands, symbol=1, is_negated=False):
        operator = _OTHER_SPELLINGS.get(operator.upper(), operator.upper())
        node = self.node(tree.Operation, p, operator, operands=operands, symbol=symbol)
        return self.node(tree.Operation, p, "NOT", operands=[node], symbol=symbol) if is_negated else node

    def continued(self, p, operator):
        """The run on the left of the rule, with one more operand."""
        run = p[0]
        if not isinstance(run, _Run):
            run = _Run(operator, run, p._slice[1].index)
        run.append(self.ended(p[2]))
        return run

    def ended(self, value):
        if not isinstance(value, _Run):
            return value
        node = tree.Operation(value.operator, operands=tuple(value), position=self.script.position(value.start))
        if node.depth > MAX_NESTING:
            raise TooDeep(value.start)
        return node

    # The statement

    @_('CREATE async_word MATERIALIZED VIEW name column_list clauses AS query ";"')
    def statement(self, p):
        query = tree.NamedQuery(p.query, p.name, p.column_list, position=self.at(p))
        return ParsedView(query, tuple(p.clauses), p._slice[8].index)

    @_("ASYNC", "")
    def async_word(self, p):
        return None

    @_("")
    def clauses(self, p):
        return []

    @_("clauses clause", 'clauses clause ","')
    def clauses(self, p):
        p.clauses.append(p.clause)
        return p.clauses

    @_("DESTINATION name")
    def clause(self, p):
        return HeadClause("DESTINATION", self.at(p), p.name)

    @_("OPTIONS option", "option")
    def clause(self, p):
        return HeadClause("OPTIONS", self.at(p), options=(p.option,))

    @_('PRIMARY KEY "(" names ")"')
    def clause(self, p):
        return HeadClause("PRIMARY KEY", self.at(p), "", *_unzipped(p.names))

    @_('INDEX name ON "(" names ")"')
    def clause(self, p):
        return HeadClause("INDEX", self.at(p), p.name, *_unzipped(p.names))

    @_("name string")
    def option(self, p):
        return p.name, self.at(p), p.string.value

    @_('"(" names ")"', "")
    def column_list(self, p):
        return tuple(each.name for each in p[1]) if len(p) else ()

    @_("bare_name", 'names "," bare_name')
    def names(self, p):
        return appended(p)

    @_("NAME", "QUOTED")
    def name(self, p):
        return leaves.name(self.script, p.index, p[0])

    # Queries

    @_("bare_query")
    def query(self, p):
        return p[0]

    @_("enclosed_terms order_by limit")
    def query(self, p):
        return tree.Query(terms=tuple(p[0]), order_by=p.order_by, limit=p.limit)

    # One that begins with a word, so that `((SELECT 1))` in an expression has one reading.
    @_("bare_terms order_by limit")
    def bare_query(self, p):
        return tree.Query(terms=tuple(p[0]), order_by=p.order_by, limit=p.limit)

    @_("WITH recursive with_queries terms order_by limit")
    def bare_query(self, p):
        named = tuple(p.with_queries)
        return tree.Query(terms=tuple(p.terms), named=named, recursive=p.recursive, order_by=p.order_by, limit=p.limit)

    @_("RECURSIVE", "")
    def recursive(self, p):
        return self.at(p) if len(p) else None

    @_("with_query", 'with_queries "," with_query')
    def with_queries(self, p):
        return appended(p)

    @_('name column_list AS "(" query ")"', 'name column_list AS not_word MATERIALIZED "(" query ")"')
    def with_query(self, p):
        return tree.NamedQuery(p.query, p.name, p.column_list, position=self.at(p))

    @_("bare_terms", "enclosed_terms")
    def terms(self, p):
        return p[0]

    @_("select")
    def bare_terms(self, p):
        return [tree.Term("UNION ALL", p.select, position=self.at(p))]

    @_("enclosed")
    def enclosed_terms(self, p):
        return [tree.Term("UNION ALL", p.enclosed.query, position=self.at(p))]

    @_("bare_terms next_term")
    def bare_terms(self, p):
        return appended(p)

    @_("enclosed_terms next_term")
    def enclosed_terms(self, p):
        return appended(p)

    @_("set_operator select")
    def next_term(self, p):
        return tree.Term(p.set_operator, p.select, position=self.at(p))

    @_("set_operator enclosed")
    def next_term(self, p):
        return tree.Term(p.set_operator, p.enclosed.query, position=self.at(p))

    @_("UNION", "UNION ALL", "UNION DISTINCT", "SET_OPERATOR", "SET_OPERATOR ALL", "SET_OPERATOR DISTINCT")
    def set_operator(self, p):
        return " ".join(word.upper() for word in p).removesuffix(" DISTINCT")

    @_('"(" query ")"')
    def enclosed(self, p):
        return tree.NamedQuery(p.query, None, position=self.at(p))

    @_('"(" query ")" alias column_list')
    def enclosed(self, p):
        return tree.NamedQuery(p.query, p.alias, p.column_list, position=self.at(p))

    @_("SELECT distinct items from_clause where group_by having windows")
    def select(self, p):
        items = (
            attrs.evolve(each, expression=calls.with_named_windows(self.script, each.expression, p.windows))
            if p.windows and isinstance(each, tree.Item)
            else each
            for each in p[2]
        )
        clauses = {"distinct": p.distinct, "where": p.where, "group_by": p.group_by, "having": p.having}
        return tree.Select(items=tuple(items), joins=p.from_clause, **clauses, position=self.at(p))

    @_("DISTINCT")
    def distinct(self, p):
        return tree.Clause((), position=self.at(p))

    @_("ALL", "")
    def distinct(self, p):
        return None

    @_("item", 'items "," item')
    def items(self, p):
        return appended(p)

    @_("expression", "expression alias")
    def item(self, p):
        return tree.Item(p.expression, p[1] if len(p) > 1 else None, position=self.at(p))

    @_('"*"', 'name "." "*"')
    def item(self, p):
        return tree.Star(p[0] if len(p) > 1 else None, position=self.at(p))

    @_("AS name", "name")
    def alias(self, p):
        return p.name

    @_("WHERE expression", "")
    def where(self, p):
        return p[1] if len(p) else None

    @_("GROUP BY expressions", "")
    def group_by(self, p):
        return tree.Clause(tuple(p[2]), position=self.at(p)) if len(p) else None

    @_("HAVING expression", "")
    def having(self, p):
        return tree.Clause((p[1],), position=self.at(p)) if len(p) else None

    @_("ORDER BY sort_keys", "")
    def order_by(self, p):
        return tuple(p[2]) if len(p) else ()

    @_("sort_key", 'sort_keys "," sort_key')
    def sort_keys(self, p):
        return appended(p)

    @_("expression direction", "expression direction NULLS NAME")
    def sort_key(self, p):
        if len(p) > 2 and p.NAME.upper() not in ("FIRST", "LAST"):
            raise UnexpectedToken(p._slice[3].index)
        nulls_first = p.NAME.upper() == "FIRST" if len(p) > 2 else not p.direction
        return self.node(tree.Sorted, p, p.direction, nulls_first, operands=[p.expression])

    @_("ASC", "DESC", "")
    def direction(self, p):
        return bool(len(p)) and p[0].upper() == "DESC"

    @_("LIMIT expression", "LIMIT expression OFFSET expression", "")
    def limit(self, p):
        return tree.Clause(tuple(list(p)[1::2]), position=self.at(p)) if len(p) else None

    # Sources

    @_("FROM first_source", "FROM joined", '"," FROM first_source', '"," FROM joined', "")
    def from_clause(self, p):
        return tuple(p[len(p) - 1]) if len(p) else ()

    @_("source")
    def first_source(self, p):
        return [tree.Join("CROSS", p.source, position=self.at(p))]

    @_("first_source join", "joined join")
    def joined(self, p):
        return appended(p)

    @_("name", "name alias")
    def source(self, p):
        return tree.TableName(p.name, p[1] if len(p) > 1 else None, position=self.at(p))

    @_("enclosed")
    def source(self, p):
        return p.enclosed

    @_('"(" joined ")"')
    def source(self, p):
        return tuple(p.joined)

    @_('"," source')
    def join(self, p):
        return tree.Join("CROSS", p.source, position=self.at(p, 1))

    @_("join_kind source")
    def join(self, p):
        return tree.Join(p.join_kind, p.source, position=self.at(p))

    @_("join_kind source ON expression")
    def join(self, p):
        return tree.Join(p.join_kind, p.source, p.expression, position=self.at(p))

    @_('join_kind source USING "(" names ")"')
    def join(self, p):
        return tree.Join(p.join_kind, p.source, using=tuple(p.names), position=self.at(p))

    @_("JOIN", "INNER JOIN")
    def join_kind(self, p):
        return "INNER"

    @_("LEFT JOIN", "LEFT OUTER JOIN")
    def join_kind(self, p):
        return "LEFT"

    @_("join_words JOIN")
    def join_kind(self, p):
        return p.join_words

    @_("JOIN_WORD", "LEFT JOIN_WORD", "join_words JOIN_WORD", "join_words LEFT", "join_words INNER", "join_words OUTER")
    def join_words(self, p):
        return " ".join(word.upper() for word in p).removesuffix(" OUTER")

    # Expressions, from the loosest operator to the tightest

    @_("expression", 'expressions "," expression')
    def expressions(self, p):
        return appended(p)

    @_("disjunction")
    def expression(self, p):
        return self.ended(p[0])

    @_("conjunction")
    def disjunction(self, p):
        return self.ended(p[0])

    @_("disjunction OR conjunction")
    def disjunction(self, p):
        return self.continued(p, "OR")

    @_("negation")
    def conjunction(self, p):
        return p[0]

    @_("conjunction AND negation")
    def conjunction(self, p):
        return self.continued(p, "AND")

    @_("test")
    def negation(self, p):
        return p[0]

    @_("NOT negation")
    def negation(self, p):
        return self.operation(p, "NOT", p.negation, symbol=0)

    @_("comparison")
    def test(self, p):
        return p[0]

    @_("test IS not_word TRUTH")
    def test(self, p):
        return self.operation(p, f"IS {p.TRUTH}", p.test, is_negated=p.not_word)

    @_("test NULL_TEST")
    def test(self, p):
        return self.operation(p, "IS NULL", p.test, is_negated=p.NULL_TEST.upper() == "NOTNULL")

    @_("test IS not_word DISTINCT FROM comparison")
    def test(self, p):
        return self.operation(p, "IS DISTINCT FROM", p.test, p.comparison, is_negated=p.not_word)

    @_("NOT", "")
    def not_word(self, p):
        return bool(len(p))

    @_("predicate")
    def comparison(self, p):
        return p[0]

    @_("predicate COMPARISON predicate")
    def comparison(self, p):
        return self.operation(p, p[1], p[0], p[2])

    @_("value")
    def predicate(self, p):
        return p[0]

    @_("value not_word BETWEEN value AND value")
    def predicate(self, p):
        return self.operation(p, "BETWEEN", p[0], p[3], p[5], symbol=2, is_negated=p.not_word)

    @_('value not_word IN "(" expressions ")"')
    def predicate(self, p):
        [first, *others] = p.expressions
        if isinstance(first, tree.Subquery) and first.use is tree.SubqueryUse.VALUE and not others:
            found = attrs.evolve(first, use=tree.SubqueryUse.IN, operands=(p.value,))  # It is only in more brackets.
            return self.operation(p, "NOT", found, symbol=2) if p.not_word else found
        return self.operation(p, "IN", p.value, *p.expressions, symbol=2, is_negated=p.not_word)

    @_('value not_word IN "(" bare_query ")"')
    def predicate(self, p):
        found = self.node(tree.Subquery, p, p.bare_query, tree.SubqueryUse.IN, operands=[p.value], symbol=4)
        return self.operation(p, "NOT", found, symbol=2) if p.not_word else found

    @_("value not_word MATCH value", "value not_word MATCH value ESCAPE value")
    def predicate(self, p):
        return self.operation(p, p.MATCH, p[0], *list(p)[3::2], symbol=2, is_negated=p.not_word)

    @_("operated")
    def value(self, p):
        return self.ended(p[0])

    @_("sum")
    def operated(self, p):
        return p[0]

    @_("operated OPERATOR sum")
    def operated(self, p):
        return self.continued(p, "||") if p[1] == "||" else self.operation(p, p[1], self.ended(p[0]), p[2])

    @_("product")
    def sum(self, p):
        return p[0]

    @_('sum "+" product', 'sum "-" product')
    def sum(self, p):
        return self.operation(p, p[1], p[0], p[2])

    @_("signed")
    def product(self, p):
        return p[0]

    @_('product "*" signed', 'product "/" signed', 'product "%" signed')
    def product(self, p):
        return self.operation(p, p[1], p[0], p[2])

    @_("atom")
    def signed(self, p):
        return p[0]

    @_('"-" signed', '"+" signed', '"~" signed')
    def signed(self, p):
        if p[0] == "-" and isinstance(p[1], tree.Integer):
            return literals.negated(self.script, p[1], p.index)
        return self.operation(p, p[0], p[1], symbol=0)

    @_("bare_name", "string", "call")
    def atom(self, p):
        return p[0]

    @_('"(" expression ")"')
    def atom(self, p):
        return p.expression

    @_('atom "[" expression "]"')
    def atom(self, p):
        return self.operation(p, "[]", p.atom, p.expression)

    @_("name")
    def bare_name(self, p):
        return self.node(tree.Name, p, None, p.name)

    @_('name "." name')
    def atom(self, p):
        return self.node(tree.Name, p, p[0], p[2])

    @_("STRING")
    def string(self, p):
        return literals.string(self.script, p.index, p[0], is_async=self.is_async)

    @_("NUMBER")
    def atom(self, p):
        return literals.number(self.script, p.index, p[0])

    @_("TRUTH")
    def atom(self, p):
        return self.node(tree.Constant, p, p[0].upper())

    @_("MOMENT string")
    def atom(self, p):
        return literals.moment(self.script, p.MOMENT, p.string)

    @_("INTERVAL string", "INTERVAL string UNIT")
    def atom(self, p):
        text = p.string.value.decode(errors="replace")
        return literals.interval(self.script, self.at(p), f"{text} {p.UNIT}" if len(p) > 2 else text)

    @_("INTERVAL NUMBER UNIT", 'INTERVAL "-" NUMBER UNIT')
    def atom(self, p):
        return literals.interval(self.script, self.at(p), "".join(list(p)[1:]))

    @_("EXPRESSION", "COMPUTE EXPRESSION", "COMPUTE ON reads EXPRESSION")
    def atom(self, p):
        return self.node(tree.Verbatim, p, (leaves.expression(self.script, p._slice[-1].index, p.EXPRESSION),))

    # The columns that an expression reads are found in its text, so the list is only passed over.
    @_("name", 'name "." name', 'reads "," name', 'reads "," name "." name')
    def reads(self, p):
        return None

    @_('"(" bare_query ")"')
    def atom(self, p):
        return self.node(tree.Subquery, p, p.bare_query, tree.SubqueryUse.VALUE, symbol=1)

    @_('EXISTS "(" query ")"')
    def atom(self, p):
        return self.node(tree.Subquery, p, p.query, tree.SubqueryUse.EXISTS)

    @_("CASE whens otherwise END")
    def atom(self, p):
        return self.node(tree.Case, p, operands=[*p.whens, p.otherwise or self.node(tree.Constant, p, "NULL")])

    @_("CASE expression whens otherwise END")
    def atom(self, p):
        otherwise = p.otherwise or self.node(tree.Constant, p, "NULL")
        return self.node(tree.Case, p, True, operands=[p.expression, *p.whens, otherwise])

    @_("WHEN expression THEN expression")
    def whens(self, p):
        return [p[1], p[3]]

    @_("whens WHEN expression THEN expression")
    def whens(self, p):
        p.whens.extend((p[2], p[4]))
        return p.whens

    @_("ELSE expression", "")
    def otherwise(self, p):
        return p[1] if len(p) else None

    @_('CAST "(" expression AS type ")"')
    def atom(self, p):
        return self.node(tree.Cast, p, p.type, operands=[p.expression])

    @_('EXTRACT "(" NAME FROM expression ")"')
    def atom(self, p):
        field = tree.Text(p.NAME.encode(), position=self.at(p, 2))
        return self.node(tree.Call, p, "EXTRACT", operands=[field, p.expression])

    @_("plain_type", 'plain_type "?"')
    def type(self, p):
        return p.plain_type

    @_("NAME", "NAME NAME")
    def plain_type(self, p):
        return literals.type_name(self.script, p.index, " ".join(p), ())

    @_('NAME "(" NUMBER ")"', 'NAME "(" NUMBER "," NUMBER ")"')
    def plain_type(self, p):
        return literals.type_name(self.script, p.index, p.NAME, tuple(list(p)[2:-1:2]))

    # Calls

    @_('function "(" ")" filter over', 'function "(" "*" ")" filter over')
    def call(self, p):
        return calls.meant(self.script, self.node(tree.Call, p, p.function, filter=p.filter), p.over)

    @_('function "(" distinct arguments order_by returning ")" filter over')
    def call(self, p):
        arguments, labels = zip(*p.arguments, strict=True)
        aggregation = {"operands": (*arguments, *p.order_by), "is_distinct": bool(p.distinct), "filter": p.filter}
        call = self.node(tree.Call, p, p.function, labels if any(labels) else (), p.returning, **aggregation)
        return calls.meant(self.script, call, p.over)

    @_('call "(" expressions ")"')
    def call(self, p):
        return self.node(tree.Application, p, operands=[p.call, *p.expressions])

    @_("NAME", "NAME MODULE NAME")
    def function(self, p):
        return "".join(p)

    @_("argument", 'arguments "," argument')
    def arguments(self, p):
        return appended(p)

    @_("expression", "expression AS name")
    def argument(self, p):
        return p.expression, p.name if len(p) > 1 else None

    @_('string ":" expression', "string VALUE expression")
    def argument(self, p):
        return self.operation(p, calls.PAIR, p.string, p.expression), None

    @_("RETURNING type", "")
    def returning(self, p):
        return p[1] if len(p) else None

    @_('FILTER "(" WHERE expression ")"', "")
    def filter(self, p):
        return p[3] if len(p) else None

    @_("OVER window", "")
    def over(self, p):
        return p[1] if len(p) else None

    @_("OVER bare_name")
    def over(self, p):
        return calls.Window((), (), (), p.bare_name)

    @_('"(" partition_by order_by frame ")"', '"(" bare_name partition_by order_by frame ")"')
    def window(self, p):
        return calls.Window(p.partition_by, p.order_by, tuple(p.frame), p[1] if len(p) > 5 else None)

    @_("WINDOW named_windows", "")
    def windows(self, p):
        return p[1] if len(p) else {}

    @_("name AS window", 'named_windows "," name AS window')
    def named_windows(self, p):
        named = p[0] if len(p) > 3 else {}
        if p.name in named:
            self.script.report("duplicate-alias", self.at(p, len(p) - 3), f"there are two windows named {p.name}", None)
        named[p.name] = calls.whole_window(self.script, p.window, named)
        return named

    @_("PARTITION BY expressions", "")
    def partition_by(self, p):
        return tuple(p[2]) if len(p) else ()

    @_("frame_words", "")
    def frame(self, p):
        return [word.upper() for word in p[0]] if len(p) else []

    @_("FRAME", "frame_words NAME", "frame_words NUMBER", "frame_words STRING", "frame_words AND")
    def frame_words(self, p):
        return appended(p)
