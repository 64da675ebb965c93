#!/usr/bin/env python3
"""Raw prose beside KenLM with a regular expression, and subword models beside word models."""

import json
import re
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import click
from measuring import EXISTING, Run, ldangram, ldangram_json, measure
from xopen import xopen

_SIMPLE_WORD = re.compile(r"\w+|[^\w\s]")


@click.group()
def main() -> None:
    """Each command prints a table."""


@main.command(hidden=True)
@click.argument("binary")
@click.argument("pool", type=EXISTING)
def kenlm_loop(binary: str, pool: Path) -> None:
    """What a user of KenLM's module writes to get each record's perplexity."""
    import kenlm

    model = kenlm.Model(binary)
    with pool.open() as records:
        for record in records:
            log10 = tokens = 0
            for line in json.loads(record)["text"].lower().splitlines():
                if words := _SIMPLE_WORD.findall(line):
                    log10, tokens = log10 + model.score(" ".join(words)), tokens + len(words) + 1
            print(10 ** (-log10 / max(tokens, 1)))


def repeated(sample: Path, words: float, folder: Path) -> tuple[Path, Path]:
    """The sample's records over and over, raw and tokenised."""
    from ldangram.text.tokenize.tokenizer import Tokenizer

    with xopen(sample) as file:
        raw = [json.loads(line) for line in file]
    tokenizer = Tokenizer(prose=True, lowercase=True)
    tokenised = [record | {"text": tokenizer.lines(record["text"])} for record in raw]
    count = round(words * len(raw) / sum(len(record["text"].split()) for record in tokenised))
    for name, records in (("raw", raw), ("tokenised", tokenised)):
        lines = [json.dumps(record, ensure_ascii=False) + "\n" for record in records]
        with (folder / f"{name}.jsonl").open("w") as pool:
            pool.writelines(islice(cycle(lines), count))
    return folder / "raw.jsonl", folder / "tokenised.jsonl"


def ratio_row(work: str, ours: list[float], peer: list[float]) -> str:
    ratios = sorted(mine / other for mine, other in zip(ours, peer, strict=True))
    cells = f"**{median(ratios):.2f}**", f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    return f"| {work} | {' | '.join(cells)} | {median(ours):.1f} s | {median(peer):.1f} s |"


@main.command()
@click.argument("model", type=EXISTING)
@click.option("--kenlm", "binary", type=EXISTING, required=True, help="KenLM's own model.")
@click.option("--sample", type=EXISTING, required=True, help="Raw prose, in JSON Lines.")
@click.option("--words", default=25e6, show_default=True)
@click.option("--repeats", default=3, show_default=True)
def speed(model: Path, binary: Path, sample: Path, words: float, repeats: int) -> None:
    """Time whole processes on raw JSON Lines."""
    prose = ("--tokenize", "--lowercase")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        raw, tokenised = repeated(sample, words, Path(folder))
        ldangram("score", model, sample, *prose)  # Kernels compile.
        rounds: list[tuple[Run, ...]] = [
            (
                ldangram("score", model, raw, *prose),
                ldangram("score", model, raw, *prose, "--threads", 1),
                ldangram("score", model, tokenised),
                measure(sys.executable, __file__, "kenlm-loop", binary, raw),
            )
            for _ in range(repeats)
        ]
    ours, alone, plain, peer = zip(*rounds, strict=True)
    click.echo("| work | ratio | range | ours | the other |\n" + "|---" * 5 + "|")
    for work, our_runs, other, clock in (
        ("`score --tokenize` ÷ KenLM's loop, CPU time", ours, peer, "cpu_seconds"),
        ("the same with `--threads 1`", alone, peer, "cpu_seconds"),
        ("`score --tokenize` ÷ KenLM's loop, wall time", ours, peer, "seconds"),
        ("`score --tokenize` ÷ ours on tokenised text, CPU time", ours, plain, "cpu_seconds"),
    ):
        click.echo(
            ratio_row(work, *([getattr(run, clock) for run in runs] for runs in (our_runs, other)))
        )


@main.command()
@click.argument("corpus", type=EXISTING)
@click.argument("test", type=EXISTING)
@click.argument("tokenizers", nargs=-1, type=EXISTING)
@click.option("--options", default="", help="For every `ldangram train`.")
def bits(corpus: Path, test: Path, tokenizers: tuple[Path, ...], options: str) -> None:
    """Bits per byte of TEST, for a model of words and for one with each of TOKENIZERS."""
    click.echo("| units | tokens | Kneser-Ney | topics | topics + cache |\n" + "|---" * 5 + "|")
    for tokenizer in (None, *tokenizers):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            model = Path(folder, "model")
            tokenizing = ("--tokenizer", tokenizer) if tokenizer else ()
            ldangram("train", corpus, "-o", model, *tokenizing, *options.split())
            plain, cached = (
                ldangram_json("perplexity", model, test, "--open-vocabulary", *cache)
                for cache in ((), ("--cache",))
            )
        rates = plain["baseline_bits_per_byte"], plain["bits_per_byte"], cached["bits_per_byte"]
        cells = " | ".join(f"{value:.3f}" for value in rates)
        click.echo(
            f"| {tokenizer.name if tokenizer else 'words'} | {plain['tokens']:,} | {cells} |"
        )


if __name__ == "__main__":
    main()
