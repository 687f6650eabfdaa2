"""Deliveries: handing a view's changes to a user's coroutine, durably."""
