"""YQL: text to syntax tree, then type checking and compilation to Python functions in one pass.

| Stage | Modules |
|---|---|
| Entry | `runner`, which caches each `program` and runs it in an `execution` |
| Parsing | `lexer`, `parser` with `grammar.lark`, and `builder`, which makes the nodes of `syntax` |
| Expressions | `expressions`, which makes `code` by `arithmetic`, `comparison`, `casts`, `coercion`, `functions/` |
| Queries | `select`, `sources`, `joins`, `grouping`, `projection`; `writes` |
| Reading by key | `pushdown`, `ranges`, `bounds`, `scans`; `explain` shows the outcome |
| Schema statements | `ddl`, `ddl_settings`, `ddl_topics` |
"""
