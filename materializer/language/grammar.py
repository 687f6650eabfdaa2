# ruff: noqa: F811, F821, RUF012
# mypy: disable-error-code="misc, name-defined, no-redef, no-untyped-def, no-untyped-call, untyped-decorator"
"""The grammar of one statement in the Java tool's form, with its closing semicolon."""

from sly import Parser

from materializer.errors import Position
from materializer.language import leaves, syntax, words
from materializer.language.checks import ParsedHandler, consumer_of
from materializer.language.lalr import UnexpectedToken, appended
from materializer.language.script import Script


class StatementParser(Parser):
    """The parser of one statement, which gives a `View` or a `ParsedHandler`.

    A bare alias in COMPUTE ON is left as a reference with an empty column.
    """

    tokens = {"NAME", "SQL_WORD", "QUOTED", "DIGITS", "STRING", "EXPRESSION", "OPTIONS", *words.KEYWORDS}

    def __init__(self, script: Script) -> None:
        self.script = script
        self.beyond_java: dict[str, None] = {}

    def error(self, token):
        raise UnexpectedToken(token.index)

    def at(self, p):
        return self.script.position(p.index)

    def ends_in_quotes(self, p):
        return self.script.text[p.end - 1] == "`"

    @_('view ";"', 'handler ";"')
    def statement(self, p):
        return p[0]

    # Views

    @_("CREATE ASYNC MATERIALIZED VIEW name destination options AS body")
    def view(self, p):
        more = {**p.options, "beyond_java": tuple(self.beyond_java)}
        return syntax.View(p.name, tuple(p.body), p.destination, **more, position=self.at(p))

    @_("OPTIONS option_list", "")
    def options(self, p):
        return leaves.view_options(self.script, p[1] if len(p) else [])

    @_("option", 'option_list "," option')
    def option_list(self, p):
        return appended(p)

    @_("located_name STRING")
    def option(self, p):
        return *p.located_name, leaves.string(self.script, p.index, p.STRING).value

    @_("DESTINATION name", "")
    def destination(self, p):
        return p[1] if len(p) else None

    @_("select")
    def body(self, p):
        return [syntax.Part(words.DEFAULT_PART, *p.select, position=self.at(p))]

    @_("parts")
    def body(self, p):
        return p.parts

    @_("part", "parts UNION ALL part")
    def parts(self, p):
        return appended(p)

    @_("select AS plain", '"(" select ")" AS plain')
    def part(self, p):
        return syntax.Part(p.plain, *p.select, position=self.at(p))

    @_("SELECT outputs comma FROM sources where")
    def select(self, p):
        return tuple(p.outputs), tuple(p.sources), p.where

    @_("output", 'outputs "," output')
    def outputs(self, p):
        return appended(p)

    @_("column AS any_name", "literal AS any_name", "opaque AS any_name")
    def output(self, p):
        if self.ends_in_quotes(p):
            self.beyond_java["a quoted output name"] = None
        return syntax.Output(p[0], p.any_name, position=self.at(p))

    @_("main", "sources join")
    def sources(self, p):
        return appended(p)

    @_("table")
    def main(self, p):
        name, alias, position = p.table
        return syntax.Source(name, alias, syntax.JoinKind.MAIN, position=position)

    @_("join_kind table ON equalities")
    def join(self, p):
        name, alias, position = p.table
        return syntax.Source(name, alias, p.join_kind, tuple(p.equalities), position=position)

    @_("name AS plain")
    def table(self, p):
        return p.name, p.plain, self.at(p)

    @_("name bare_alias")
    def table(self, p):
        self.beyond_java["an alias without AS"] = None
        return p.name, p.bare_alias, self.at(p)

    @_("JOIN", "INNER JOIN")
    def join_kind(self, p):
        return syntax.JoinKind.INNER

    @_("LEFT JOIN", "LEFT OUTER JOIN")
    def join_kind(self, p):
        return syntax.JoinKind.LEFT

    @_("equality", "equalities AND equality")
    def equalities(self, p):
        return appended(p)

    @_('operand "=" operand')
    def equality(self, p):
        if any(isinstance(side, syntax.Number) and side.value >= 2**63 for side in p):
            self.beyond_java["a number beyond Int64 in ON"] = None
        return syntax.Equality(p[0], p[2], position=self.at(p))

    @_("column", "literal")
    def operand(self, p):
        return p[0]

    @_("WHERE opaque", "")
    def where(self, p):
        return p[1] if len(p) else None

    @_("expression", "COMPUTE expression")
    def opaque(self, p):
        return syntax.Opaque(p.expression, position=self.at(p))

    @_("COMPUTE ON reads expression")
    def opaque(self, p):
        return syntax.Opaque(p.expression, tuple(p.reads), position=self.at(p))

    @_("read", 'reads "," read')
    def reads(self, p):
        return appended(p)

    @_("column")
    def read(self, p):
        if self.ends_in_quotes(p):
            self.beyond_java["a quoted column in COMPUTE ON"] = None
        return p.column

    @_("plain")
    def read(self, p):
        self.beyond_java["a bare alias in COMPUTE ON"] = None
        return syntax.ColumnRef(p.plain, "", position=self.at(p))

    @_('plain "." any_name')
    def column(self, p):
        return syntax.ColumnRef(p.plain, p.any_name, position=self.at(p))

    # Handlers

    @_("CREATE ASYNC HANDLER name consumer comma clauses comma")
    def handler(self, p):
        views: dict[str, Position] = {}
        for clause in p.clauses:
            if not isinstance(clause, syntax.Input):
                views.setdefault(*clause)
        inputs = tuple(clause for clause in p.clauses if isinstance(clause, syntax.Input))
        consumer = p.consumer or consumer_of(p.name)
        return ParsedHandler(syntax.Handler(p.name, consumer, tuple(views), inputs, position=self.at(p)), views)

    @_("CONSUMER name", "")
    def consumer(self, p):
        return p[1] if len(p) else None

    @_("clause", "clauses comma clause")
    def clauses(self, p):
        return appended(p)

    @_("PROCESS located_name")
    def clause(self, p):
        return p.located_name

    @_("INPUT located_name CHANGEFEED name AS STREAM", "INPUT located_name CHANGEFEED name AS BATCH")
    def clause(self, p):
        table, position = p.located_name
        return syntax.Input(table, p.name, p[5].upper() == "BATCH", position=position)

    # Names and values

    @_('","', "")
    def comma(self, p):
        return None

    @_("name")
    def located_name(self, p):
        return p.name, self.at(p)

    @_("NAME")
    def bare_alias(self, p):
        return leaves.name(self.script, p.index, p[0])

    @_("NAME", "SQL_WORD")
    def plain(self, p):
        return leaves.name(self.script, p.index, p[0])

    @_("NAME", "SQL_WORD", "QUOTED")
    def name(self, p):
        return leaves.name(self.script, p.index, p[0])

    @_("NAME", "SQL_WORD", "QUOTED", *sorted(words.KEYWORDS))
    def any_name(self, p):
        if p[0].upper() in words.KEYWORDS:
            self.beyond_java["a keyword as a bare name"] = None
        return leaves.name(self.script, p.index, p[0])

    @_("DIGITS", '"-" DIGITS')
    def literal(self, p):
        return leaves.number(self.script, p.index, p.DIGITS, 1 if len(p) == 1 else -1)

    @_("STRING")
    def literal(self, p):
        return leaves.string(self.script, p.index, p[0])

    @_("EXPRESSION")
    def expression(self, p):
        return leaves.expression(self.script, p.index, p[0])
