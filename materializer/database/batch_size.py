"""How many keys go into one query, so that its rows are bounded in bytes and not only in number."""

from materializer.database.rows import ResultTooLarge, Rows
from materializer.errors import DatabaseError

_WIDE_BYTES = 1 << 20


class BatchSize:
    """An estimate of the bytes that one key gives. It rises at once, and falls by degrees.

    Batches aim at half of `result_bytes`, the size at which a result is given up.
    """

    def __init__(self, result_bytes: int) -> None:
        self._target_bytes = result_bytes // 2
        self._bytes_per_key = 1.0
        self._is_measured = False

    def within(self, most: int) -> int:
        return max(1, min(most, int(self._target_bytes / self._bytes_per_key)))

    def is_wide(self, keys: int) -> bool:
        """Whether a batch may take megabytes. Any may until one is measured, and all lanes start together."""
        return not self._is_measured or keys * self._bytes_per_key > _WIDE_BYTES

    def note(self, keys: int, rows: Rows) -> None:
        self._is_measured = True
        self._bytes_per_key = max(1.0, rows.byte_size() / max(keys, 1), self._bytes_per_key * 0.8)

    def note_too_large(self, keys: int, error: DatabaseError) -> None:
        """The next batch is half as large at most. A limit of the server's does not say by how much it was passed."""
        row_bytes = error.rows.byte_size() / len(error.rows) if isinstance(error, ResultTooLarge) else 0
        self._bytes_per_key = max(row_bytes, 2 * self._target_bytes / max(keys, 1))
