"""The terms of `shrinkage`. h* is the longest anchored suffix of h, and Λ the backoffs to it:

    P_u(w | h) = [P(w | h) − Λ · P(w | h*)] + Λ · P(w | h*) · (u · π(h* w)) / (u · Z(h*))

So the joint is one posterior, and the norm one normaliser. The bracket is never negative.
"""

from typing import Any, NamedTuple

from ...errors import LdangramError
from ...jit import Array, inline_kernel
from ...jit.vectors import LANES, store
from ...ngrams.lookup import Found
from ...ngrams.model import StoredModel
from ...numeric import RankBitVector, at, lanes, prefetch_at, prefetch_lanes
from ...store.schema import POSTERIOR_SCALE, PackedPosteriors, Posteriors
from ..terms import Terms

POSTERIOR, _ANCHOR, _LATEST = range(3)  # the rows of `Terms.rows`
_AHEAD = 8  # tokens, whose vectors are asked for before they are read
_FEW_TOPICS = 128  # With more, one token's work is time enough to fetch the next's.
_TINY = 1e-305


class PosteriorTables(NamedTuple):
    has_posterior: RankBitVector
    is_anchored: RankBitVector  # The empty history is too, and has the first normaliser.
    posteriors: Any  # plain tables from a folder, and compact ones from a packed file
    normalisers: Any
    scale: Array

    @classmethod
    def of(cls, model: StoredModel, thorough: bool = False) -> "PosteriorTables":
        """With `thorough`, as for any packed file, all of the marks are checked."""
        thorough |= model.sections is not None
        marks = model.mapped(Posteriors.has_posterior, Posteriors.is_anchored)
        (has_posterior, is_anchored), extents = map(RankBitVector, marks), model.extents(1)
        last_word = extents["V"] - 1
        if not (  # Kernels do not check their indices.
            has_posterior.has_shape(extents["R"], extents["L"], thorough)
            and is_anchored.has_shape(extents["H"], extents["A"] - 1, thorough)
            and RankBitVector.at(has_posterior, last_word) == last_word
        ):
            raise LdangramError(
                f"{model.path} breaks the rules of the format; restore or rebuild it"
            )
        tables: list[Any]
        if model.sections is None:
            tables = model.mapped(Posteriors.posteriors, Posteriors.normalisers)
        else:
            from ...packed.model import check_rules
            from ...packed.succinct import CubeRoots, SquareRoots

            posteriors, normalisers, units = model.mapped(*PackedPosteriors.fields())
            shape = CubeRoots.shape(extents["L"], model.topics)
            check_rules(model, lambda: posteriors.shape == shape)
            tables = [CubeRoots(posteriors, model.topics), SquareRoots(normalisers, units)]
        (shares,) = model.mapped(Posteriors.shares)
        return cls._make([has_posterior, is_anchored, *tables, 1 / shares])

    @staticmethod
    @inline_kernel
    def find_terms(tables: "PosteriorTables", found: Found, count: int, terms: Terms) -> None:
        """Rows are numbered from the shortest up, so the longest has the greatest number."""
        posteriors, anchors = terms.rows[POSTERIOR], terms.rows[_ANCHOR]
        latest = terms.rows[_LATEST]
        anchored = terms.spare  # Λ · P(w | h*)
        for t in range(count):
            posteriors[t], anchors[t], anchored[t] = found.rows[0, t], 0, found.probabilities[0, t]
        for n in range(2, len(found.rows)):
            for t in range(count):
                prefetch_at(tables.is_anchored, max(found.histories[n, t], 0))
        for n in range(1, len(found.rows)):
            rows, histories = found.rows[n], found.histories[n]
            probabilities, backoffs = found.probabilities[n], found.backoffs[n]
            for t in range(count):
                latest[t] = at(tables.is_anchored, max(histories[t], 0)) | histories[t] >> 63
                anchors[t] = max(anchors[t], latest[t] + 1)
                rows_after_anchor = rows[t] | latest[t] >> 63  # No others have a posterior.
                prefetch_at(tables.has_posterior, max(rows_after_anchor, 0))
            for t in range(count):
                backed_off, whole = anchored[t] * backoffs[t], probabilities[t]
                anchored[t] = whole if latest[t] >= 0 else backed_off
            for t in range(count):
                row = rows[t] | latest[t] >> 63
                number = at(tables.has_posterior, max(row, 0)) | row >> 63
                posteriors[t] = max(posteriors[t], number)
        baseline = found.probabilities[-1]
        for t in range(count):
            share = min(anchored[t] / max(baseline[t], _TINY), 1.0)
            terms.kept[t], terms.tilted[t] = 1 - share, share * (1 / POSTERIOR_SCALE)
        for t in range(min(count, _AHEAD)):
            prefetch_lanes(tables.posteriors, posteriors[t], 0)
            prefetch_lanes(tables.normalisers, anchors[t], 0)

    @staticmethod
    @inline_kernel
    def load_terms(
        tables: "PosteriorTables", found: Found, t: int, count: int, terms: Terms
    ) -> None:
        """It also asks for the vectors of a later token."""
        topics = len(tables.scale)
        later = min(t + (_AHEAD if topics <= _FEW_TOPICS else 1), count - 1)
        posterior, anchor = terms.rows[POSTERIOR, t], terms.rows[_ANCHOR, t]
        next_posterior, next_anchor = terms.rows[POSTERIOR, later], terms.rows[_ANCHOR, later]
        prefetch_lanes(tables.posteriors, next_posterior, 0)
        prefetch_lanes(tables.normalisers, next_anchor, 0)
        for z in range(0, topics, LANES):  # A vector is loaded whole, even past its row's end.
            prefetch_lanes(tables.posteriors, next_posterior, z + LANES - 1)
            prefetch_lanes(tables.normalisers, next_anchor, z + LANES - 1)
            store(terms.joint, z, lanes(tables.posteriors, posterior, z))
            store(terms.norm, z, lanes(tables.normalisers, anchor, z))
