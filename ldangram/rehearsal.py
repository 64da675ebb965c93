"""A tiny job that calls every kernel that a real one will. `engine.warmup` runs it."""

import random
import sys
import tempfile
from pathlib import Path

import numpy as np

from .building import build_vocabulary, train
from .editing.mix import mix
from .editing.pack import pack
from .editing.prune import prune
from .export.arpa import export_arpa
from .importing.job import import_arpa
from .model.methods import METHODS
from .numeric.grouping import group
from .text.buffers import Buffer
from .text.reader import Reader
from .text.tokenizer import Tokenizer


def rehearse(job: str, output: Path) -> None:
    choose = random.Random(0).choices
    documents = [[choose("abcdefghijkl", k=8) for _ in range(10)] for _ in range(20)]
    list(Reader(documents).buffers(8))  # Only a larger text would fill a buffer.
    Tokenizer(prose=True, lowercase=True).split(Buffer.of("Dr. Ésa.".encode()))
    group(np.array([1 << 40]))  # And only a larger vocabulary would need a sort.
    if job == "vocabulary":
        build_vocabulary(documents, output)
    elif job == "baseline":
        train(documents, output, topics=1)
    elif job in METHODS:
        train(documents, output, topics=2, method=job, passes=2)
    else:
        model = train(
            documents,
            output.with_name("model"),
            topics=1 if job in ("import", "mix") else 2,
            passes=2,
        )
        _edit(job, model, documents, output)


def _edit(job: str, model: Path, documents: list[list[list[str]]], output: Path) -> None:
    if job == "import":
        export_arpa(model, arpa := output.with_name("model.arpa"))
        import_arpa(arpa, output)
    elif job == "mix":
        mix([model, model], output, tune_on=documents)
    elif job == "prune":
        prune(model, output, threshold=1e-4)
    else:
        pack(model, output)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rehearse(sys.argv[1], Path(folder, "store"))
