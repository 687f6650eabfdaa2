"""Reading the server's own plans, which show whether a hot query stays a look-up on that release of YDB."""

import msgspec


class _Read(msgspec.Struct):
    """One read of a table in the server's plan."""

    type: str = ""
    lookup_by: list[object] = []
    scan_by: list[object] = []
    limit: object = None

    @property
    def is_scan(self) -> bool:
        """Whether it reads the table whole or by ranges.

        A look-up by a prefix of the key may be called a scan too, but it names no range, or names the prefix.
        """
        return self.type == "FullScan" or (self.type == "Scan" and bool(self.scan_by) and not self.lookup_by)


class _TableAccess(msgspec.Struct):
    """A table or an index in the server's plan, with its reads."""

    name: str = ""
    reads: list[_Read] = []


class _ServerPlan(msgspec.Struct):
    """The part of the server's plan that lists the tables."""

    tables: list[_TableAccess] = []


def scanned_tables(server_plan: str) -> list[str]:
    """The paths of the tables that the plan reads whole or by ranges, through an index or not.

    A plan in a form that this does not know shows none; `doctor` tells whether that is so.
    """
    scanned = [each.name for each in _tables(server_plan) if any(read.is_scan for read in each.reads)]
    return list(dict.fromkeys(map(_table_of, scanned)))


def reads_have_limits(server_plan: str) -> bool:
    """Whether the plan stops each of its reads after some number of rows.

    Of a plan that reads an index, only that counts: the table is then looked up for the rows that it gave.
    """
    tables = _tables(server_plan)
    indexes = [each for each in tables if _table_of(each.name) != each.name]
    return all(read.limit for each in indexes or tables for read in each.reads)


def _tables(server_plan: str) -> list[_TableAccess]:
    try:
        return msgspec.json.decode(server_plan, type=_ServerPlan).tables
    except msgspec.DecodeError:
        return []


def _table_of(path: str) -> str:
    return path.rsplit("/", 2)[0] if path.endswith("/indexImplTable") else path
