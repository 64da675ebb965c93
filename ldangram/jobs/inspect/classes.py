"""`classes`: each class's commonest words, and the table of every word's class."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...api.model import Model, ModelPath, loaded_model
from ...classes.exchange import FIRST_CLASS
from ...engine import Job, Output, Resources, Workspace
from ...errors import LdangramError
from ...ngrams.formatting import Speller, count_lines
from ...ngrams.model import StoredModel
from ...store import StrPath
from ...store.schema import Classes, Words
from ...text.input import COMPRESSOR_BYTES, open_compressed
from ...text.vocabulary.lookup import Vocabulary

_WORDS_PER_READ = 1 << 16


@dataclass(frozen=True)
class WordClass:
    """Words that are used alike.

    Attributes:
        number: Its number, from 3. Before that come `<s>`, `</s>` and `<unk>`.
        share: Its share of the training tokens.
        size: How many words it has.
        words: The commonest of them, from the top.
    """

    number: int
    share: float
    size: int
    words: list[str]


def _class_model(model: StoredModel) -> StoredModel:
    if model.class_model is None:
        raise LdangramError(f"{model.path} has no classes; train with `classes=256`")
    model.check_is_folder()
    return model.class_model


def classes_of(model: StoredModel, words: int) -> list[WordClass]:
    counts = _class_model(model).counts(1).read(0, model.extents(1)["C"])
    (of_words,), sizes = model.mapped(Classes.of_words), np.zeros(len(counts), np.int64)
    best = seen = np.empty(0, np.int64)  # word ids, and their counts
    for start in range(FIRST_CLASS, len(of_words), _WORDS_PER_READ):
        block = np.arange(start, min(start + _WORDS_PER_READ, len(of_words)))
        np.add.at(sizes, of_words[block], 1)
        best, seen = np.r_[best, block], np.r_[seen, model.counts(1).read(start, block[-1] + 1)]
        order = np.lexsort((-seen, of_words[best]))
        classes = of_words[best[order]]
        order = order[np.arange(len(order)) - classes.searchsorted(classes) < words]
        best, seen = best[order], seen[order]
    spell, shares = Vocabulary(model).__getitem__, (counts / counts.sum()).tolist()
    return [
        WordClass(c, shares[c], int(sizes[c]), list(map(spell, best[of_words[best] == c].tolist())))
        for c in range(FIRST_CLASS, len(counts))
    ]


def list_classes(model: Model | ModelPath, *, words: int = 10) -> list[WordClass]:
    """Describe a model's word classes, from the commonest down.

    Args:
        model: A `Model`, or a model's folder.
        words: How many words to give for each class.

    Returns:
        Each class, with its size and its commonest words.

    Raises:
        LdangramError: The model has no classes, or is packed.
    """
    return classes_of(loaded_model(model).stored, words)


def export_classes(
    model: Model | ModelPath,
    output: StrPath,
    *,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Write a line for each word, with a tab and its class, as mkcls does for GIZA++ and Moses.

    Args:
        model: A `Model`, or a model's folder.
        output: The file to write. A suffix of .gz, .bz2, .xz or .zst compresses it.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The path of `output`.

    Raises:
        LdangramError: The model has no classes or is packed, or `output` is in the way.
    """
    stored = loaded_model(model).stored
    _class_model(stored)

    def build(workspace: Workspace) -> None:
        speller = Speller(stored)
        step = min(_WORDS_PER_READ, workspace.engine.budget.rows(4 * speller.longest + 128))
        with open_compressed(workspace.outputs[0]) as file:
            for start, classes in Classes.of_words.open(stored).blocks(step):
                spelled = speller.spell(np.arange(start, start + len(classes))[:, None])
                file.write(count_lines(spelled, classes, 0, indent_hashes=False))

    reserve = COMPRESSOR_BYTES + stored.bytes_in(Words)
    job = Job("classes", build, [stored.path], [Output(Path(output))], reserve=reserve)
    job.run(resources, force)
    return Path(output)
