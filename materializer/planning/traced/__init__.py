"""A view's plan as `explain --key` follows it: queries over rows that it has read, and the user's words for them."""
