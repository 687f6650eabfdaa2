"""Running the steps that write a view's helper tables, and carrying their changes to the next."""
