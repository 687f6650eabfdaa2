"""Changefeeds: reading them, measuring their lag, and waiting until a consumer has passed the present."""
