"""A scan's position in the Java tool's `scans_state`, for that tool and for its users' queries."""

import contextlib

import attrs

from materializer.database import java_key_from_json, java_key_to_json, key_from_json, key_to_json
from materializer.store.scans import Scan, Scans
from materializer.view_kinds.protocol import ViewReader


def resumed_from_java(scans: Scans, view: ViewReader, position: str | None) -> Scans:
    """With the scan that the Java tool has left. Its parts share one position, so only a lone part can trust it."""
    if position is None or scans.waiting:
        return scans
    cursor = None
    [(_, source), *others] = view.unit_sources
    if not others and position.strip() != "{}":
        with contextlib.suppress(ValueError):
            cursor = key_to_json(java_key_from_json(source.cursor_columns, position))
    scan = Scan(scans.issued + 1, "a scan was interrupted", whole=cursor is None, cursor=cursor)
    return attrs.evolve(scans, running=scan, issued=scan.number)


def java_position(scan: Scan | None, view: ViewReader) -> str | None:
    """The position to show for the running scan. Where the Java tool could not go on from it, it is the beginning."""
    if scan is None:
        return None
    [(_, source), *others] = view.unit_sources
    if scan.cursor and scan.stage == 0 and not others:
        with contextlib.suppress(ValueError):
            return java_key_to_json(source.cursor_columns, key_from_json(scan.cursor))
    return "{}"
