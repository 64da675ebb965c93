"""What the exports of n-grams share: a budget, scratch space, and files that appear whole."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xopen import xopen

from ..engine.engine import Engine
from ..engine.resources import Resources
from ..store.files import disk_use, whole_file

# The slower levels cost many times the export itself, and xz's would pass the reserve below.
_LEVELS = {".gz": 1, ".bz2": 9, ".xz": 1, ".zst": 3}
# For a compressor, and for compiling the few kernels that training does not.
_RESERVE_BYTES = 48 << 20


@contextmanager
def export_engine(
    store: Path, output: Path, resources: Resources, task_needs: int = 0
) -> Iterator[Engine]:
    """The budget holds back room for the store's vocabulary, which is looked up at random."""
    engine = Engine.start(resources, task_needs, _RESERVE_BYTES + disk_use(store / "vocabulary"))
    parent = Path(resources.scratch or output.parent)
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="ldangram-scratch-", dir=parent) as scratch:
        engine.scratch_root = Path(scratch)
        yield engine


def open_output(path: Path) -> BinaryIO:
    return xopen(path, "wb", compresslevel=_LEVELS.get(path.suffix), threads=0)


@contextmanager
def whole_output(path: Path) -> Iterator[BinaryIO]:
    with whole_file(path) as temporary, open_output(temporary) as file:
        yield file
