from tests.compatibility.conftest import world_options  # noqa: F401
