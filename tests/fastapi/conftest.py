from tests.replica.conftest import quick_heartbeats  # noqa: F401
