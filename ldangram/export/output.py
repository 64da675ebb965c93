"""An exported file. It appears whole, and replaces no other without leave."""

import filecmp
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..engine.progress import Progress
from ..store.files import check_writable, in_the_way, temporary_for, whole_file
from ..store.manifest import MANIFEST


class Output:
    """The formats have no room to say how a file was made, so a repeat is told by its bytes."""

    def __init__(
        self, path: Path, force: bool, store: Path, texts: Sequence[Path], progress: Progress
    ) -> None:
        check_writable(path, [store, *texts])
        self.path = path
        self._force = force
        self._progress = progress
        self._only_compare = path.exists() and not force
        if self._only_compare and store.exists():
            made = (store / MANIFEST if store.is_dir() else store).stat().st_mtime
            if path.stat().st_mtime < made:
                raise in_the_way(path)
            progress.say(f"{path} exists and will not be replaced; checking if it is this export")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Give the temporary name to write to."""
        if not self._only_compare:
            with whole_file(self.path, self._force) as temporary:
                yield temporary
            self._progress.say(f"wrote {self.path}")
            return
        with temporary_for(self.path) as temporary:
            yield temporary
            if not filecmp.cmp(temporary, self.path, shallow=False):
                raise in_the_way(self.path)
        self._progress.say(f"{self.path} is already finished, from this input and these settings")
