"""The engine's own tables: their layout, and one module that reads and writes each."""
