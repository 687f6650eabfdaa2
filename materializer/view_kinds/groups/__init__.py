"""The kind of step that keeps the totals of groups."""
