"""Running handlers and the dictionary logger: who owns each, and how it starts again after a failure."""
