"""The two sides of a comparison: the code of this checkout, and a release from its git history."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import attrs

from tests.release.record import unpack

ROOT = Path(__file__).parent.parent
RELEASE = "c841c32"


@attrs.frozen
class Side:
    """`folder` holds the package `materializer`. The benchmarks and the server are this checkout's on both sides."""

    name: str
    folder: Path


CURRENT = Side("current", ROOT)


@contextlib.contextmanager
def open_sides(*, alone: bool) -> Iterator[list[Side]]:
    if alone:
        yield [CURRENT]
        return
    with tempfile.TemporaryDirectory() as scratch:
        unpack(RELEASE, folder := Path(scratch))
        for own in "benchmarks", "tests":
            shutil.rmtree(folder / own)
        yield [CURRENT, Side(RELEASE, folder)]
