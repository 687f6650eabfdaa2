from tests.replica.conftest import world  # noqa: F401
