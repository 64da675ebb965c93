"""A tiny job that calls every kernel that a real one will. `engine.warmup` runs it."""

import random
import sys
import tempfile
from pathlib import Path

from .building import build_vocabulary, train
from .text.prose import split_prose
from .text.reader import Reader


def rehearse(job: str, output: Path) -> None:
    choose = random.Random(0).choices
    documents = [[choose("abcdefghijkl", k=8) for _ in range(10)] for _ in range(20)]
    list(Reader(documents).buffers(8))  # Only a larger text would fill a buffer.
    split_prose("Dr. Lee.", upper_unknown=True)
    if job == "vocabulary":
        build_vocabulary(documents, output)
    elif job == "baseline":
        train(documents, output, topics=1)
    else:
        train(documents, output, topics=2, method=job, passes=2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rehearse(sys.argv[1], Path(folder, "store"))
