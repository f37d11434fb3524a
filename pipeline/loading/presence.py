"""Waits for files to be here, and then maps them for good."""

from collections.abc import Mapping

import numpy as np

from pipeline.errors import NoRoom
from pipeline.loading.shards import Arrays, Mask, Shards
from pipeline.store.fields import Layout


class Presence:
    def __init__(self, shards: Shards, layouts: Mapping[str, Layout], files: Mask) -> None:
        self.files, self.can_fit = files, shards.fit(files)
        self._shards, self._layouts = shards, layouts
        self._awaited, self._present = np.flatnonzero(files).tolist(), 0
        self.mapped: Arrays | None = None

    def look(self) -> Arrays | None:
        """Maps the files, if all have arrived."""
        if self.mapped is None and self.can_fit:
            while (at := self._present) < len(self._awaited) and self._shards.is_here(self._awaited[at]):
                self._present = at + 1
            if at >= len(self._awaited):
                try:
                    self.fetch(wait=False)
                except NoRoom:  # Each was here once, but others now hold the room.
                    self._present = 0
        return self.mapped

    def fetch(self, wait: bool = True) -> None:
        if self.mapped is None:
            self.mapped = self._shards.arrays(self._layouts, self.files, wait)
