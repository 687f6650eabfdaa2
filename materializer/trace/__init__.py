"""Following one key of a view from its sources to its table. It only reads, and only a bounded number of rows."""
