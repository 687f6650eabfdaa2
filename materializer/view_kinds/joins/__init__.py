"""The kind of view whose query joins tables to a main table, alone or in the parts of a UNION ALL."""
