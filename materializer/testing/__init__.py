"""For your own tests: a local server in place of YDB, and checks that need no database."""

from materializer.localdb import Tls
from materializer.testing.checks import check, explain
from materializer.testing.server import LocalServer

__all__ = ["LocalServer", "Tls", "check", "explain"]
