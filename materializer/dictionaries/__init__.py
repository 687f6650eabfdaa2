"""BATCH inputs: one logger writes their changes to a history table, and each handler reads it now and then."""
