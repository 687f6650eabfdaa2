"""Comparing a view with its query, while writes go on."""
