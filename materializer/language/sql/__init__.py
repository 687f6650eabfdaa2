"""Views in plain SQL: their grammar, what is refused, and the folding of a query into flat branches."""
