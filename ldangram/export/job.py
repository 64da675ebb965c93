"""What the exports of n-grams share: a budget and scratch space."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..engine.engine import Engine
from ..engine.resources import Resources
from ..store.finished import Store
from ..store.schema import Words

# For a compressor, and for compiling the few kernels that training does not.
_RESERVE_BYTES = 48 << 20


@contextmanager
def export_engine(
    store: Store, output: Path, resources: Resources, task_needs: int = 0
) -> Iterator[Engine]:
    """The budget holds back room for the store's vocabulary, which is looked up at random."""
    engine = Engine.start(resources, task_needs, _RESERVE_BYTES + store.bytes_in(Words))
    parent = Path(resources.scratch or output.parent)
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="ldangram-scratch-", dir=parent) as scratch:
        engine.scratch_root = Path(scratch)
        yield engine
