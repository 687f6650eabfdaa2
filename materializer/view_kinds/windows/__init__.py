"""The kind of step that keeps window functions, and the first rows of partitions."""
