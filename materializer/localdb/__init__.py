"""A strict local server that speaks YDB's gRPC protocol, for demos and tests.

| Where | What |
|---|---|
| `server`, `rpc`, `services/` | The server object, the routing of calls, and a class for each gRPC service |
| `yql/` | Queries: parsed, compiled and run over tables |
| `tables/` | Definitions, rows, transactions and change records |
| `topics/` | The topics of feeds, and their read streams |
| `coordination/` | Nodes, sessions and semaphores |
| `values/` | Types and values, which tables and queries share |
| `faults`, `state_faults` | What tests inject into calls, and into all the rest |
| `namespace`, `access`, `rights`, `clock`, `disk` | Paths, logins, permissions, timestamps and the data folder |
"""

from materializer.localdb.faults import CallFault, Fault
from materializer.localdb.options import Tls
from materializer.localdb.server import LocalServer
from materializer.localdb.state_faults import Faults
from materializer.localdb.status import StartError, Status

__all__ = ["CallFault", "Fault", "Faults", "LocalServer", "StartError", "Status", "Tls"]
