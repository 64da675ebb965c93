#!/usr/bin/env python3
"""Run ldangram and its peers in turn on the same text, cores and memory, and print the ratios."""

import json
import logging
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import click
from measuring import EXISTING, LDANGRAM, Run, ldangram, ldangram_json, measure, stage_records

_PEERS = (sys.executable, Path(__file__).with_name("lda_peers.py"))
_RACE_SECONDS = 45
_REPEATED_TOKENS = 100_000_000


class Pair(NamedTuple):
    work: str
    peer_name: str
    ours: Run
    peer: Run


@dataclass(frozen=True)
class Bench:
    large: Path
    small: Path
    held_out: Path
    kenlm: str | None
    memory: str
    threads: int
    folder: Path

    def program(self, name: str) -> str:
        if program := shutil.which(name, path=self.kenlm):
            return program
        raise click.ClickException(f"KenLM's {name} is not on PATH; name its folder with --kenlm")

    def build(self, command: str, source: Path, name: str, *options: object) -> Run:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        limits = ("--memory", self.memory, "--threads", self.threads)
        return ldangram(command, source, "-o", self.folder / name, *limits, *options)

    def index_unigrams(self) -> None:
        if not (self.folder / "index").exists():
            self.build("index", self.small, "index", "--order", 1, "--min-count", 5)

    def build_kenlm(self, text: Path, order: int) -> Run:
        arpa, binary = self.folder / "kenlm.arpa", self.folder / "kenlm.binary"
        options = ("-o", order, "-S", self.memory, "-T", f"{self.folder}/", "--arpa", arpa)
        run = measure(self.program("lmplz"), *options, stdin=text)
        run = run.then(measure(self.program("build_binary"), arpa, binary))
        arpa.unlink()
        return run

    def note_size(self, name: str, model: str) -> None:
        facts = ldangram_json("info", self.folder / model)
        sizes = facts["bytes"], (self.folder / "kenlm.binary").stat().st_size
        ours, theirs = (size / sum(facts["ngrams"]) for size in sizes)
        note(f"bytes for each n-gram, {name}: {ours:.1f}, and {theirs:.1f} in KenLM's binary")

    def note_quality(self, name: str, model: str) -> None:
        """A quick run that makes a bad model is worth nothing."""
        facts = ldangram_json("info", self.folder / model)
        scores = ldangram_json("perplexity", self.folder / model, self.held_out)
        change = scores["perplexity"] / scores["baseline_perplexity"] - 1
        note(
            f"{name}: {scores['perplexity']:.2f}, {change:+.1%} against Kneser-Ney, "
            f"with {facts['live_topics']} live topics"
        )


def note(text: str) -> None:
    click.echo(text, err=True)


def trigram(bench: Bench) -> Iterator[Pair]:
    peer = bench.build_kenlm(bench.large, 3)
    for topics in (1, 20):
        name, ours = (
            f"order 3, K = {topics}",
            bench.build("train", bench.large, "model", "--topics", topics),
        )
        bench.note_size(name, "model")
        bench.note_quality(name, "model")
        yield Pair(f"text to model, {name}", "lmplz + build_binary", ours, peer)
    script = "import sys, ldangram; ldangram.load(sys.argv[1]).score('the end')"
    first = measure(sys.executable, "-c", script, bench.folder / "model")
    yield Pair(
        "first score",
        "query",
        first,
        measure(bench.program("query"), bench.folder / "kenlm.binary"),
    )


def many_topics(bench: Bench) -> Iterator[Pair]:
    peer, name = bench.build_kenlm(bench.large, 3), "order 3, K = 400"
    ours = bench.build("train", bench.large, "model", "--topics", 400, "--min-count", 5)
    bench.note_quality(name, "model")
    note(f"{name}: {ldangram_json('info', bench.folder / 'model')['bytes'] / 1e9:.2f} GB")
    yield Pair(f"text to model, {name}", "lmplz + build_binary", ours, peer)


def fivegram(bench: Bench) -> Iterator[Pair]:
    peer = bench.build_kenlm(bench.large, 5)
    ours = bench.build("train", bench.large, "model", "--topics", 1, "--order", 5)
    bench.note_size("order 5, K = 1", "model")
    yield Pair("text to model, order 5, K = 1", "lmplz + build_binary", ours, peer)


def query(bench: Bench) -> Iterator[Pair]:
    binary, ours = bench.folder / "kenlm.binary", {}
    if not binary.exists():
        bench.build_kenlm(bench.small, 3)
        for topics in (1, 20, 400):
            bench.build("train", bench.small, str(topics), "--topics", topics)
    peer = measure(bench.program("query"), "-v", "summary", binary, stdin=bench.large)
    for topics in (1, 20, 400):
        scoring = bench.folder / str(topics), bench.large, "--threads", bench.threads
        ours[topics] = ldangram("perplexity", *scoring)
    work = "perplexity of the large text, K = {}".format
    yield from (Pair(work(k), "query, plain trigram", ours[k], peer) for k in (1, 20))
    yield Pair(work(400), "ours with K = 20", ours[400], ours[20])


def shapes(bench: Bench) -> Iterator[Pair]:
    """Synthetic texts of awkward shapes, beside prose."""
    text, prose = bench.folder / "text", bench.small.read_text()
    lines = prose.splitlines(keepends=True)

    def train(content: str, copies: int, *options: object) -> Run:
        with text.open("w") as file:
            file.writelines([content] * copies)
        return bench.build("train", text, "model", *options)

    tenth = train("".join(lines[: len(lines) // 10]), 1)
    ours = train("\n\n".join(prose.split(maxsplit=100_000)[:-1]), 1)
    yield Pair("100,000 one-word documents", "a tenth of the small text", ours, tenth)
    small_budget = "--memory", "512M"
    large = bench.build("train", bench.large, "model", *small_budget)
    tokens = ldangram_json("info", bench.folder / "model")["text"]["tokens"]
    scale = _REPEATED_TOKENS / tokens
    large = large._replace(seconds=large.seconds * scale, cpu_seconds=large.cpu_seconds * scale)
    for name, sentence in (
        ("word", " ".join(["a"] * 19)),
        ("sentence", " ".join(map(str, range(19)))),
    ):
        ours = train(f"{sentence}\n" * 100 + "\n", _REPEATED_TOKENS // 2000, *small_budget)
        yield Pair(f"100M tokens of one {name}, in 512M", "the large text, scaled", ours, large)


def _unigram_pass(bench: Bench, threads: int) -> tuple[Run, Run]:
    """The mean of five passes over whole documents, and of their E-steps."""
    method = ("--method", "kulhanek", "--passes", 6, "--threads", threads)
    inner = ("--inner-iterations", 15, "--inner-tolerance", 0)
    run = bench.build("train", bench.folder / "index", "model", *method, *inner)
    passes = stage_records(bench.folder / "model", "em-")[2:]  # The first also plans the shards.
    e_steps = [
        t for r in passes for label, t in r["task_seconds"].items() if label.endswith("E-step")
    ]
    whole = mean(record["seconds"] for record in passes)
    return run._replace(seconds=whole), run._replace(seconds=mean(e_steps))


def lda_pass(bench: Bench) -> Iterator[Pair]:
    bench.index_unigrams()
    ours, _ = _unigram_pass(bench, bench.threads)
    peer = measure(*_PEERS, "sklearn", bench.folder / "index", bench.threads)
    yield Pair("one unigram pass", "scikit-learn", ours, peer._replace(**json.loads(peer.output)))


def lda_threads(bench: Bench) -> Iterator[Pair]:
    bench.index_unigrams()
    (_, several), (_, one) = _unigram_pass(bench, bench.threads), _unigram_pass(bench, 1)
    yield Pair(f"its E-step on {bench.threads} threads", "ours on one", several, one)


def lda_quality(bench: Bench) -> Iterator[Pair]:
    index, held_out, model = (bench.folder / name for name in ("index", "held-out", "model"))
    bench.index_unigrams()
    bench.build("index", bench.held_out, "held-out", "--order", 1, "--vocab", index)
    ours = bench.build("train", index, "model")
    ours = ours._replace(seconds=sum(record["seconds"] for record in stage_records(model)))
    for name in ("gensim", "tomotopy"):
        peer = measure(*_PEERS, "race", name, index, held_out, model, bench.threads, _RACE_SECONDS)
        result = json.loads(peer.output)
        note(f"{name} reached {result['perplexity']:.1f}, for a target of {result['target']:.1f}")
        label = name if result["perplexity"] <= result["target"] else f"{name}, stopped short"
        yield Pair(
            "unigram LDA to our quality", label, ours, peer._replace(seconds=result["seconds"])
        )


def cluster(bench: Bench) -> Iterator[Pair]:
    from distributed import LocalCluster

    alone = bench.build("train", bench.large, "model")
    with LocalCluster(
        n_workers=bench.threads,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
    ) as workers:
        spread = bench.build(
            "train", bench.large, "model", "--scheduler", workers.scheduler_address
        )
    bench.note_quality("on the cluster", "model")
    yield Pair(
        f"text to model on {bench.threads} one-thread workers", "ours in one process", spread, alone
    )


def one_off(bench: Bench) -> Iterator[Pair]:
    """Figures that have no peer."""
    model, arpa = bench.folder / "model", bench.folder / "model.arpa"
    warm = bench.build("train", bench.held_out, "model").then(
        ldangram("perplexity", model, bench.held_out)
    )
    with tempfile.TemporaryDirectory() as empty:
        cold = measure(
            *LDANGRAM, "train", bench.held_out, "-o", model, "--force", NUMBA_CACHE_DIR=empty
        )
        cold = cold.then(
            measure(*LDANGRAM, "perplexity", model, bench.held_out, NUMBA_CACHE_DIR=empty)
        )
    note(f"compiling for a first train and perplexity: {cold.seconds - warm.seconds:.1f} s")
    bench.build("train", bench.large, "model")
    for options in ((), ("--adapt-to", bench.held_out)):
        run = ldangram(
            "export", "arpa", model, "-o", arpa, "--force", "--memory", bench.memory, *options
        )
        kind = "adapted" if options else "of the baseline"
        note(f"ARPA export {kind}: {run.seconds:.1f} s, {run.peak_mib:.0f} MiB")
    yield from ()


SUITES: dict[str, Callable[[Bench], Iterator[Pair]]] = {
    suite.__name__.replace("_", "-"): suite
    for suite in (
        trigram,
        many_topics,
        fivegram,
        query,
        shapes,
        lda_pass,
        lda_threads,
        lda_quality,
        cluster,
        one_off,
    )
}


def _row(pairs: list[Pair]) -> str:
    ratios = sorted(pair.ours.seconds / pair.peer.seconds for pair in pairs)
    cells = [
        pairs[0].work,
        pairs[0].peer_name,
        f"**{median(ratios):.2f}**",
        f"{ratios[0]:.2f} to {ratios[-1]:.2f}",
    ]
    for runs in ([pair.ours for pair in pairs], [pair.peer for pair in pairs]):
        seconds, peak = median(run.seconds for run in runs), max(run.peak_mib for run in runs)
        cpu_seconds = median(run.cpu_seconds for run in runs)
        cells.append(f"{seconds:.3g} s, CPU {cpu_seconds:.3g} s, {peak:,.0f} MiB")
    return f"| {' | '.join(cells)} |"


@click.command(context_settings={"show_default": True})
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--large", type=EXISTING, required=True, help="Plain, uncompressed text to train on.")
@click.option(
    "--small", type=EXISTING, required=True, help="The same, for query and the LDA suites."
)
@click.option("--held-out", type=EXISTING, required=True)
@click.option("--kenlm", metavar="DIR", help="Where KenLM's programs are.  [default: on PATH]")
@click.option("--memory", default="1G")
@click.option("--threads", default=2)
@click.option("--repeats", default=3)
@click.option("--scratch", type=EXISTING, default=".", help="Where to work.")
def main(suites: tuple[str, ...], repeats: int, scratch: Path, **settings: Any) -> None:
    """Run SUITES, or all of them, and print the median of ours ÷ peer, with peak RSS.

    Run it twice after an upgrade: the first run includes compiling kernels.
    """
    click.echo("| work | peer | ours ÷ peer | range | ours | peer's |\n" + "|---" * 6 + "|")
    for suite in suites or SUITES:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            bench = Bench(**settings, folder=Path(folder).resolve())
            rounds = [list(SUITES[suite](bench)) for _ in range(repeats)]
        for pairs in zip(*rounds, strict=True):
            click.echo(_row(list(pairs)))


if __name__ == "__main__":
    main()
