"""For your own tests: a local server in place of YDB, and checks that need no database."""

from materializer.localdb import LocalServer, Tls
from materializer.testing.checks import check, explain

__all__ = ["LocalServer", "Tls", "check", "explain"]
