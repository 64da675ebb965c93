"""A language model for pyctcdecode's `BeamSearchDecoderCTC`."""

import json
import math
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

from pyctcdecode import language_model
from pyctcdecode.constants import LOG_BASE_CHANGE_FACTOR

from ..api.kenlm import State
from ..api.loaded import LoadedModel
from ..api.model import Model, loaded_model
from ..errors import LdangramError
from ..methods.registry import open_model
from ..store import StrPath, files, is_packed
from .following import Following

_MODEL_FILE = "ldangram.bin"  # pyctcdecode allows only KenLM's suffixes.
# Our own options go under this key. pyctcdecode's loader refuses it, and so prints the remedy.
_OURS = "to load this, first call ldangram.stand_in_for_kenlm()"


def _save_packed(model: LoadedModel, path: Path) -> None:
    from ..jobs.pack import pack  # It brings in the engine, which decoding does not need.

    packed = is_packed(model.path)
    is_arpa = model.path.is_file() and not packed
    if not is_arpa and open_model(model.path).manifest.identity != model.identity:
        raise LdangramError(f"{model.path} is no longer the model that was loaded; load it anew")
    if packed:
        with files.whole_file(path) as copy:
            shutil.copyfile(model.path, copy)
    else:
        pack(model.path, path, force=True)


def _read_options(path: Path) -> dict[str, Any]:
    try:
        options = json.loads(path.read_bytes())
        options |= options.pop(_OURS, {})
    except (ValueError, TypeError, AttributeError):
        raise LdangramError(f"{path} is not a JSON object of options; restore it") from None
    for name, value in options.items():
        known = name in (*LanguageModel.JSON_ATTRS, "cache")
        if not known or not isinstance(value, int | float) or math.isnan(value):
            raise LdangramError(f"{path} has a bad option, {name!r}: {value!r}; restore it")
    return options


class LanguageModel(Following, language_model.LanguageModel):
    """A model as pyctcdecode's `LanguageModel`. Call `commit` after each utterance.

    Args:
        model: The model to score with.
        unigrams: The words that the decoder may spell without a penalty. By default, all.
        cache: Also favour the n-grams of the utterances that were committed.
        **options: pyctcdecode's `alpha`, `beta` and others.

    Raises:
        LdangramError: The model is of subwords.
    """

    def __init__(
        self,
        model: Model,
        unigrams: Collection[str] | None = None,
        *,
        cache: bool = True,
        **options: Any,
    ) -> None:
        if loaded_model(model).encoder.tokenizer.subwords:
            raise LdangramError("pyctcdecode scores whole words; train a model with no `tokenizer`")
        self._follow(model, cache)
        words = model.words if unigrams is None else list(map(self._cased, unigrams))
        super().__init__(self._view, words, **options)

    def _set_primed(self, words: set[str]) -> None:
        super()._set_primed(words)
        self._primed_starts = {word[: end + 1] for word in words for end in range(len(word))}

    def score_partial_token(self, partial_token: str) -> float:
        start = self._cased(partial_token)
        return 0.0 if start in self._primed_starts else super().score_partial_token(start)

    def get_start_state(self) -> State:
        self._check_current()
        view, state = self._view, State()
        (view.BeginSentenceWrite if self.score_boundary else view.NullContextWrite)(state)
        return state

    def score(
        self, prev_state: State, word: str, is_last_word: bool = False
    ) -> tuple[float, State]:
        word, after = self._cased(word), State()
        if word in self._primed:
            log10 = self._view.BaseScore(prev_state, word, after)
        else:  # By its id, an unknown word pays pyctcdecode's penalty and not for its spelling too.
            log10 = self._view.BaseScore(prev_state, self._model.word_id(word), after)
            if word not in (self._unigram_set or self._view):
                log10 += self.unk_score_offset
        if is_last_word and self.score_boundary:
            log10 += self._view.BaseScore(after, "</s>", State())
        return self.alpha * log10 * LOG_BASE_CHANGE_FACTOR + self.beta, after

    def save_to_dir(self, filepath: StrPath, unigram_encoding: str | None = None) -> None:
        """Write the model, packed, with the unigrams and the options. The document is not saved.

        Args:
            filepath: A folder that exists.
            unigram_encoding: By default, UTF-8.

        Raises:
            LdangramError: The model cannot be packed, or has been replaced since it was loaded.
        """
        folder = Path(filepath)
        _save_packed(loaded_model(self._model), folder / _MODEL_FILE)
        options = self.serializable_attrs | {_OURS: {"cache": self._cache}}
        text = json.dumps(options, default=float)  # A search for weights gives numpy's numbers.
        (folder / self._ATTRS_SERIALIZED_FILENAME).write_text(text)
        lines = "".join(f"{word}\n" for word in sorted(self._unigram_set))
        (folder / self._UNIGRAMS_SERIALIZED_FILENAME).write_text(lines, unigram_encoding or "utf-8")

    @classmethod
    def load_from_dir(cls, filepath: StrPath, unigram_encoding: str | None = None) -> Self:
        """Return what `save_to_dir` wrote, or what pyctcdecode's own did with an ARPA file.

        Args:
            filepath: The folder `language_model` of a saved decoder.
            unigram_encoding: By default, UTF-8.

        Raises:
            LdangramError: A file is damaged, or the model is a KenLM binary.
            ValueError: The folder has other files than a saved model's three.
        """
        paths = {key: Path(path) for key, path in cls.parse_directory_contents(filepath).items()}
        options = _read_options(paths["json_attrs"])
        try:
            text = paths["unigrams"].read_text(unigram_encoding or "utf-8-sig")
        except UnicodeDecodeError as error:
            raise LdangramError(
                f"{paths['unigrams']} is not in {error.encoding}; give its `unigram_encoding`"
            ) from None
        return cls(Model(paths["kenlm"]), re.findall(r"\S+", text, re.ASCII), **options)
