"""The receiver of the shop's delivery. It keeps each order as a file, for a system that cannot read the database."""

from pathlib import Path
from typing import Any

import anyio

from materializer import RowChange


class Export:
    def __init__(self, folder: Path) -> None:
        self._folder = anyio.Path(folder)

    async def store(self, changes: list[RowChange[dict[str, Any]]]) -> None:
        """A change may come twice, which does no harm. If this raises, the changes come again.

        It ignores `change.version`, so a worker that wakes from a freeze could leave an old file until the next change.
        """
        await self._folder.mkdir(parents=True, exist_ok=True)
        for change in changes:
            file = self._folder / f"{change.key[0]}.json"
            if change.row is None:
                await file.unlink(missing_ok=True)
            else:
                draft = file.with_suffix(".tmp")  # So that a reader never sees half a file.
                await draft.write_text(change.row["document"], encoding="utf-8")
                await draft.replace(file)
