"""Lowering a view in plain SQL to parts that join, filter and compute, which is what the planner knows."""
