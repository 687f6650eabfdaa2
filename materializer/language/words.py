"""The words that the language knows."""

# fmt: off
KEYWORDS = frozenset({
    "ALL", "AND", "AS", "ASYNC", "BATCH", "CHANGEFEED", "COMPUTE", "CONSUMER", "CREATE", "DESTINATION", "FROM",
    "HANDLER", "INNER", "INPUT", "JOIN", "LEFT", "MATERIALIZED", "ON", "OUTER", "PROCESS", "SELECT", "STREAM",
    "UNION", "VIEW", "WHERE",
})

# Ordinary names, except as an alias without AS: `FROM a RIGHT JOIN b` must not be an inner join of `a AS RIGHT`.
OTHER_SQL_WORDS = frozenset({
    "ANTI", "ANY", "CROSS", "EXCEPT", "EXCLUSION", "FLATTEN", "FULL", "GROUP", "HAVING", "INTERSECT", "LIMIT",
    "NATURAL", "OFFSET", "ORDER", "RIGHT", "SEMI", "USING", "WITH",
})
# fmt: on

PLAIN_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
DEFAULT_PART = "default"
DOUBLE_QUOTED = r'"[^"\n]*"'
"""It is never right. As one token, a quote or a semicolon inside it causes no second error."""
