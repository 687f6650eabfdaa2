"""Online rebuilds: a shadow table is filled and verified beside a view, then takes its name.

A command makes a spec (`preparation`) and queues it in the table `rebuilds` (`table`, `state`). The handler's owner
(`owner`) takes it over (`run`), builds the shadow while the handler runs (`phases`), and swaps the tables or clears
up while the handler is stopped (`swap`).
"""
