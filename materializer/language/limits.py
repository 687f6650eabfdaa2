"""Sizes far above real use. Past them a script is refused; below them time is linear."""

MAX_TEXT_LENGTH = 8_000_000
MAX_STATEMENT_TOKENS = 200_000
MAX_JOINS = 100
MAX_PARTS = 250
MAX_LITERAL_LENGTH = 100_000
MAX_NAME_LENGTH = 1000
MAX_PROBLEMS = 100
MAX_NESTING = 64
"""Of brackets, of operators within operators, and of queries that read each other."""
MAX_NAMED_QUERIES = 100
MAX_FOLDED_SIZE = 200_000
"""The nodes of a view's expressions once its derived tables are written out, which can double at each level."""
