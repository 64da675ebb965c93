#!/usr/bin/env python3
"""Decode a CTC model's logits with pyctcdecode and flashlight-text, with KenLM and with us."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from measuring import EXISTING
from rapidfuzz.distance import Levenshtein

import ldangram
from ldangram.jit.kernels import Array

Decode = Callable[[Array], str]
Systems = Iterator[tuple[str, Any, Decode]]

BEAM = 100
_BLANK, _SPACE = "<pad>", "|"


def _ours(baseline: ldangram.Model, model: ldangram.Model) -> list[tuple[str, Any, bool]]:
    return [
        ("one topic", baseline, False),
        ("topics", model, False),
        ("and the cache", model, True),
    ]


def with_pyctcdecode(labels: list[str], peer: Path, baseline: Any, model: Any) -> Systems:
    from pyctcdecode import Alphabet, BeamSearchDecoderCTC, build_ctcdecoder

    from ldangram.integrations.pyctcdecode import LanguageModel

    words = list(model.words)
    yield "KenLM", None, build_ctcdecoder(labels, str(peer), words).decode
    for name, scored_by, cache in _ours(baseline, model):
        lm = LanguageModel(scored_by, words, cache=cache)
        yield name, lm, BeamSearchDecoderCTC(Alphabet.build_alphabet(labels), lm).decode


def with_flashlight(labels: list[str], peer: Path, baseline: Any, model: Any) -> Systems:
    from flashlight.lib.text import decoder as library
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    from ldangram.integrations.flashlight import LanguageModel

    words = [word for word in model.words if set(word) <= set(labels)]
    dictionary, space = Dictionary([*words, "<unk>"]), labels.index(_SPACE)

    def decoder(lm: Any) -> Decode:
        trie, start = library.Trie(len(labels), space), lm.start(False)
        for index, word in enumerate(words):
            trie.insert([*map(labels.index, word), space], index, lm.score(start, index)[1])
        trie.smear(library.SmearingMode.MAX)
        options = library.LexiconDecoderOptions(  # torchaudio's defaults, but for the beam
            BEAM, len(labels), 50, 2, 0, -np.inf, 0, False, library.CriterionType.CTC
        )
        search = library.LexiconDecoder(
            options, trie, lm, space, labels.index(_BLANK), len(words), [], False
        )

        def decode(logits: Array) -> str:
            best = search.decode(logits.ctypes.data, *logits.shape)[0]
            return " ".join(words[index] for index in best.words if index >= 0)

        return decode

    yield "KenLM", None, decoder(KenLM(str(peer), dictionary))
    for name, scored_by, cache in _ours(baseline, model):
        lm = LanguageModel(scored_by, dictionary, cache=cache)
        yield name, lm, decoder(lm)


def compare(systems: Systems, utterances: list[dict[str, str]], logits: Any) -> Iterator[str]:
    """The systems take turns at each utterance, so that all see the same load on the machine."""
    listed, document = list(systems), None
    seconds, errors, same = np.zeros((3, len(listed)))
    for utterance in utterances:
        frames, texts = logits[utterance["id"]], []
        for number, (_, lm, decode) in enumerate(listed):
            started = time.process_time()
            if lm and utterance["document"] != document:
                lm.new_document()
            texts.append(decode(frames))
            if lm:
                lm.commit(texts[-1])
            seconds[number] += time.process_time() - started
            errors[number] += Levenshtein.distance(texts[-1].split(), utterance["text"].split())
            same[number] += texts[-1] == texts[0]
        document = utterance["document"]
    words = sum(len(utterance["text"].split()) for utterance in utterances)
    for (name, _, _), taken, wrong, equal in zip(listed, seconds, errors, same, strict=True):
        cells = f"{wrong:.0f} ({wrong / words:.2%})", f"{equal:.0f} of {len(utterances)}"
        yield f"{name} | {' | '.join(cells)} | {taken:.1f} s | {taken / seconds[0]:.2f} |"


@click.command()
@click.option("--logits", type=EXISTING, required=True, help="An .npz, by utterance id.")
@click.option(
    "--index",
    type=EXISTING,
    required=True,
    help='JSON with wav2vec2\'s "labels", and "utterances" that have an id, document and text.',
)
@click.option("--kenlm", "peer", type=EXISTING, required=True, help="KenLM's own model.")
@click.option("--baseline", type=EXISTING, required=True, help="Ours, with one topic.")
@click.option("--model", type=EXISTING, required=True, help="Ours, with topics.")
def main(logits: Path, index: Path, peer: Path, baseline: Path, model: Path) -> None:
    """Print word errors, transcripts that equal KenLM's, and CPU time."""
    listed, models = json.loads(index.read_text()), [ldangram.load(p) for p in (baseline, model)]
    labels = [label.lower() for label in listed["labels"]]
    click.echo(
        "| decoder | model | word errors | as KenLM's | time | ÷ KenLM's |\n" + "|---" * 6 + "|"
    )
    for name, systems in (("pyctcdecode", with_pyctcdecode), ("flashlight", with_flashlight)):
        for row in compare(systems(labels, peer, *models), listed["utterances"], np.load(logits)):
            click.echo(f"| {name} | {row}")


if __name__ == "__main__":
    main()
