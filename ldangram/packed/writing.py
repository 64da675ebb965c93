"""Write a model's baseline as the sections of a packed file."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..engine import Engine
from ..jit import Array
from ..ngrams.model import StoredModel
from ..store import DiskArray
from ..store.rows import Computed, Rows
from ..store.schema import Baseline, Packed
from .rounding import Codebook, choose_codebooks
from .succinct import PADDING, append_bits, write_steps

_BLOCK = 1 << 18


def _join_fields(word_bits: int, books: Sequence[Codebook], words: Array, *numbers: Array) -> Array:
    records, shift = words.astype(np.int64), word_bits
    for codebook, values in zip(books, numbers, strict=True):
        records |= codebook.codes(values) << shift
        shift += codebook.bits
    return records


def pack_baseline(engine: Engine, model: StoredModel, folder: Path) -> dict[str, DiskArray]:
    """A record is an n-gram's last word, the code of its value and that of its backoff.

    A single word's numbers are kept whole: its id is its code.
    """
    stored, word_bits = model.baseline, (model.sizes[0] - 1).bit_length()
    (folder := folder / Packed.name).mkdir()
    chosen = [choose_codebooks(engine, table, stored) for table in model.tables[1:]]
    records = Packed.records.writer(folder)
    codebooks = Packed.codebooks.writer(folder)
    places = np.zeros((model.order, 3, 4), np.int64)  # first bit, stride, width, start of the book
    for n, table in enumerate(model.tables):
        numbers: list[DiskArray] = [stored.values[n], *stored.backoffs[n : n + 1]]
        columns: list[Rows] = [table.all_words]
        books: list[Codebook] = []
        places[n, :, 0], places[n, 0, 2] = 8 * len(records), word_bits
        for field, array in enumerate(numbers, 1):
            places[n, field, 2:] = word_bits, len(codebooks)
            if n == 0:
                for _, block in array.blocks(_BLOCK):
                    codebooks.append(block)
                continue
            places[n, field, 0] += word_bits + sum(book.bits for book in books)
            books.append(chosen[n - 1][0] if field == 1 else chosen[n][1])
            places[n, field, 2] = books[-1].bits
            codebooks.append(books[-1].values)
            codebooks.append(np.zeros((1 << books[-1].bits) - len(books[-1].values)))
            columns.append(array)
        places[n, :, 1] = stride = word_bits + sum(book.bits for book in books)
        append_bits(Computed(partial(_join_fields, word_bits, books), *columns), stride, records)
    records.append(np.zeros(2 * PADDING))
    records.finish()
    codebooks.finish()
    DiskArray.save(Packed.bit_fields.inside(folder), places)
    DiskArray.save(Packed.sizes.inside(folder), np.array(model.sizes, np.int64))
    DiskArray.save(Packed.interpolated.inside(folder), np.array([stored.interpolated], np.uint8))
    paths = Packed.offset_heads.inside(folder), Packed.offsets.inside(folder)
    write_steps(Baseline.offsets.open(model), *paths)
    return {field.section: field.written(folder) for field in Packed.fields()}
