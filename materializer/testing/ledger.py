"""`Ledger`: which statements of which migration files a local server has run."""

import hashlib
import os
from pathlib import Path

from materializer.localdb.disk import Disk
from materializer.testing.tokens import Tokens

_SPACE = "migrations"


def digest_of(tokens: Tokens) -> bytes:
    """What stands for a statement. Its comments and its layout do not count."""
    return hashlib.sha256("\0".join(tokens).encode()).digest()


class Ledger:
    """The digests of the statements that have run, by file. It is kept in the data folder, where no query sees it."""

    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self._applied: dict[Path, list[bytes]] = {}
        for key, digest in disk.items(_SPACE):
            self._applied.setdefault(Path(os.fsdecode(key.partition(b"\0")[0])), []).append(digest)

    def applied(self, file: Path) -> list[bytes]:
        return list(self._applied.get(self._known_as(file), ()))

    def add(self, file: Path, digest: bytes) -> None:
        known_as = self._known_as(file)
        digests = self._applied.setdefault(known_as, [])
        self.disk.put(_SPACE, _key(known_as, len(digests)), digest)
        digests.append(digest)

    def forget(self, file: Path) -> None:
        known_as = self._known_as(file)
        with self.disk.transaction():
            for number in range(len(self._applied.pop(known_as, ()))):
                self.disk.delete(_SPACE, _key(known_as, number))

    def _known_as(self, file: Path) -> Path:
        """The path under which the file first ran. The project may have been moved since."""
        path = file.resolve()
        if path in self._applied:
            return path
        moved = [old for old in self._applied if old.name == path.name and not old.exists()]
        # Some tools give every migration one name, and a folder of its own.
        is_numbered = path.parent.name.removeprefix("V")[:1].isdigit()
        same_folder = [old for old in moved if old.parent.name == path.parent.name]
        return next(iter(same_folder if is_numbered else same_folder or moved), path)


def _key(file: Path, number: int) -> bytes:
    return os.fsencode(file) + b"\0" + number.to_bytes(4, "big")
