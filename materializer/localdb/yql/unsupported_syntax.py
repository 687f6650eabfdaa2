"""Tells YQL that the local grammar lacks from a mistake, by the tokens around a syntax error.

The forms are those of YDB's `SQLv1Antlr4.g.in`. Each pattern is matched against the outline of one statement: its
tokens in upper case, each followed by a space, with `»` before the one that the parser refused.
"""

import re
from collections.abc import Sequence

from materializer.localdb.yql.lexer import Lexeme

_PLACEHOLDERS = {"quoted": "_", "STRING": "'", "VARIABLE": "$"}

_STATEMENTS = (
    "DEFINE|DO|EVALUATE|IF|FOR|PARALLEL|PROCESS|REDUCE|COMBINE|MATERIALIZE|USE|BATCH|SHOW|ANALYZE|BACKUP|RESTORE|IMPORT"
    "|EXPORT|FROM|VALUES|EXPLAIN|COMMIT|ROLLBACK|DISCARD"
)
_OBJECTS = (
    "VIEW|USER|GROUP|OBJECT|EXTERNAL|ASYNC|TRANSFER|RESOURCE|TABLESTORE|SEQUENCE|SECRET|BACKUP|STREAMING|DATABASE"
    "|TEMP|TEMPORARY|OR"
)
_CLAUSES = (
    "OVER|WINDOW|FLATTEN|SAMPLE|TABLESAMPLE|MATCH_RECOGNIZE|INTERSECT|EXCEPT|ASSUME|ANY|SYMMETRIC|ASYMMETRIC|PASSING"
    "|WRAPPER|GROUPING|SETS|RESPECT|IGNORE|LOCAL|RESULT|STREAM|COMPACT|ABORT|REVERT"
)
_COLUMN_OPTIONS = "DEFAULT|NOT|NULL|FAMILY|COMPRESSION|ENCODING"
_TABLE_DDL = r"^(?:CREATE|ALTER) TABLE .*"
_BEFORE_TABLE = r"\b(?:FROM|JOIN|INTO|UPDATE|TABLE|TOPIC|EXISTS)"

# The first match gives the name, in which `\1` is the pattern's group.
_FORMS = {
    rf"^»({_STATEMENTS}) ": r"statements that start with \1",
    rf"^(CREATE|ALTER|DROP|UPSERT) »({_OBJECTS}) ": r"\1 \2",
    r"^(CREATE|ALTER|DROP|TRUNCATE) (TABLE|TOPIC) (?:IF (?:NOT )?EXISTS )?»\$ ": r"\1 \2 with a $name for its path",
    _TABLE_DDL + r"(?:»TO EXTERNAL|»(?:DELETE|,) .*\bTO EXTERNAL) ": "TTL tiers TO EXTERNAL DATA SOURCE",
    _TABLE_DDL + r"»(?:GENERATED ALWAYS AS|AS) \( (?!SELECT )": "generated columns",
    r"^CREATE TABLE .*»(AS|CHANGEFEED|USING|INHERITS|TABLESTORE) ": r"CREATE TABLE ... \1",
    r"^CREATE TABLE .*».*\bAS (?:\( )?(?:SELECT|VALUES) ": "CREATE TABLE ... AS",
    r"^CREATE TABLE .*[(,] CHANGEFEED \S+ »WITH ": "CREATE TABLE ... CHANGEFEED",
    r"^CREATE TABLE .*[(,] (PARTITION|ORDER) BY \( »": r"\1 BY among a table's columns",
    _TABLE_DDL + r"\bSTATISTICS (?:\S+ »ON |»\S+ (?:, |$))": "a table's STATISTICS",
    _TABLE_DDL + r"\bINDEX .*\) »WITH \( ": "an index's settings",
    r"^ALTER TABLE .* (\S+) »USING ": r"ALTER TABLE ... \1 USING",
    r"^ALTER TABLE .*\bSET »(NOT|DEFAULT) ": r"ALTER TABLE ... SET \1",
    r"^ALTER (?:TABLE|TOPIC) .*\bALTER (CHANGEFEED|INDEX|CONSUMER) \S+ »(DISABLE|RESET) ": r"ALTER \1 ... \2",
    _TABLE_DDL + r"(?:»(COMPRESSION|ENCODING) \(|DROP »(COMPRESSION|ENCODING)) ": r"a column's \1\2",
    _TABLE_DDL + r"\bDROP »(DEFAULT|FAMILY) ": r"ALTER COLUMN ... DROP \1",
    _TABLE_DDL + rf"(?:»\( |\( »)(?:{_COLUMN_OPTIONS}) ": "column options in parentheses",
    r"^(?:GRANT|REVOKE) .*»\$ ": "a $name for a user or a group",
    r"^DECLARE .*»= ": "a default value in DECLARE",
    r"^UPDATE .*\bSET »\( |^\$ »,": "assigning a tuple to several names",
    r"^UPDATE .*(?:\bSET|,) \w+ »\. \w+ = ": "a qualified column in SET",
    r"^INSERT »OR (ABORT|REVERT|IGNORE) ": r"INSERT OR \1",
    r"»(DEFAULT VALUES|ERASE BY) ": r"\1",
    r"\bJSON_QUERY .*»(?:WITH|WITHOUT) ": "JSON_QUERY wrappers",
    r"\bJSON_QUERY .*»(?:EMPTY|ERROR|NULL) ": "JSON_QUERY with ON EMPTY or ON ERROR",
    r"[(=] (?:»(FROM) .*\bSELECT |(PROCESS|REDUCE) (?:\S+ )?»)": r"\1\2 in a subquery",
    r"\b(?:FROM|JOIN) ANY \S+ »": "ANY",
    _BEFORE_TABLE + r" (?:\w+ »[.:]|»@) ": "clusters and temporary tables",
    r"\b(?:FROM|JOIN) \$ (?:»\(|VIEW \S+ »|VIEW »)": "arguments or VIEW after a $name in FROM",
    _BEFORE_TABLE + r" [\w$]+ (?:VIEW \S+ )?»WITH (?:\( )?\w+ (?!AS \( SELECT)": "table hints",
    r"\bGROUP BY .*»WITH \w+ ": "GROUP BY ... WITH",
    r"\bWITHOUT IF »EXISTS |\bWITHOUT IF EXISTS »": "WITHOUT IF EXISTS",
    r"\bUSING \( (?:\S+ , )*»\$ ": "a $name in USING",
    r"(?:\bAS|[<:,]|DECIMAL \() »\$ [)>,]": "a $name inside a type",
    r"(?:\.|::) »[$'] ": "a $name or a string for the name of a member or a function",
    r"<\| (?:.* , )?»[$'] : ": "a $name or a string for the name of a struct's member",
    r"(?:[(,=]|\b(?:SELECT|WHERE|BY)) \( [^()]*»AS \w+ [,)]": "a struct written as (value AS name, ...)",
    r"\| »<< |>> »\| ": "bit rotation",
    r"\b(?:NOTHING|LISTCREATE) \( \w+ \?\? »\) ": "nested Optional types",
    r"(?:=|==|!=|<>) [\w$'.]+ »(?:=|==|!=|<>) ": "a chain of equalities",
    r"\b(TUPLE|STRUCT) (?:»<> |<> »)": r"an empty \1 type",
    rf"»({_CLAUSES}) ": r"\1",
    rf"(?<!\S)({_CLAUSES}) »": r"\1",
    r"»\{ |\{ »": "dict and set literals",
}


def construct_at(lexemes: Sequence[Lexeme], position: int) -> str | None:
    """The name of the valid YQL that the parser stopped at, if it is known to be such."""
    ends = [at for at, lexeme in enumerate(lexemes) if lexeme.text == ";"]
    start = max((at + 1 for at in ends if at < position), default=0)
    end = min((at for at in ends if at > position), default=len(lexemes))
    words = [_PLACEHOLDERS.get(lexeme.kind, lexeme.text.upper()) for lexeme in lexemes[start:end]]
    words[position - start] = f"»{words[position - start]}"
    outline = " ".join(words) + " "
    for pattern, name in _FORMS.items():
        if match := re.search(pattern, outline):
            return match.expand(name)
    return None
