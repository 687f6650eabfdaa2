"""Planning the comparisons with the present time."""
