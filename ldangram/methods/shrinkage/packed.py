"""A `shrinkage` model's topics in a packed file."""

import numpy as np

from ...jit import Array, count_bits, kernel, load_eight_bytes
from ...ngrams.model import StoredModel
from ...packed.model import check_rules
from ...packed.succinct import GROUP, RankBitVector, Roots
from ...store.schema import PackedLeans


@kernel
def _count_marks(groups: Array) -> int:
    """How many there are in `groups` (groups, 3), or -1 if those have miscounted."""
    total = 0
    for group in range(len(groups)):
        if groups[group, 2] != total:
            return -1
        total += count_bits(load_eight_bytes(groups, 3 * group))
    return total


def packed_tables(model: StoredModel) -> list:
    leans, corrections, unit = model.mapped(
        PackedLeans.leans, PackedLeans.corrections, PackedLeans.correction_unit
    )
    has_lean, has_correction = model.mapped(PackedLeans.has_lean, PackedLeans.has_correction)
    layout, last_word = model.layout, model.sizes[0] - 1
    for marks, rows, table in (
        (has_lean, layout.rows, leans),
        (has_correction, layout.histories, corrections),
    ):
        is_whole = len(marks) == rows // GROUP + 1 and _count_marks(marks) == len(table)
        check_rules(model, is_whole.__bool__)
    check_rules(model, lambda: RankBitVector.at(RankBitVector(has_lean), last_word) == last_word)
    return [
        RankBitVector(has_lean),
        Roots(leans, np.float32(1)),
        RankBitVector(has_correction),
        Roots(corrections, unit[0]),
    ]
