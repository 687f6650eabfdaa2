"""Planning the steps that group: members, totals, and the tables between them."""
