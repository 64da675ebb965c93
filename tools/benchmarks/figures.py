#!/usr/bin/env python3
"""Measure perplexity, and run ldangram and its peers in turn on the same text, cores and memory."""

import json
import logging
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import click
from editing import without_blank_lines
from measuring import EXISTING, LDANGRAM, Run, ldangram, ldangram_json, measure, stage_records
from picture import Point, draw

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
    release: Path | None
    picture: Path | None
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
        run = measure(self.program("lmplz"), *options, stdin=without_blank_lines(text, self.folder))
        run = run.then(measure(self.program("build_binary"), arpa, binary))
        arpa.unlink()
        return run

    def kenlm_perplexity(self) -> float:
        lines, binary = (
            without_blank_lines(self.held_out, self.folder),
            self.folder / "kenlm.binary",
        )
        printed = measure(self.program("query"), "-v", "summary", binary, stdin=lines).output
        return float(re.findall(r"including OOVs:\s*(\S+)", printed)[0])

    def perplexities(self, *options: object) -> list[float]:
        """Of the latest model: Kneser-Ney's, its own, and both with the cache."""
        found = ldangram_json(
            "perplexity", self.folder / "model", self.held_out, "--cache", *options
        )
        kinds = "uncached_baseline_", "uncached_", "baseline_", ""
        return [found[f"{kind}perplexity"] for kind in kinds]

    def note_quality(self, name: str) -> list[float]:
        """A quick run that makes a bad model is worth nothing."""
        facts, (plain, *others) = ldangram_json("info", self.folder / "model"), self.perplexities()
        cells = " | ".join(f"{value:.2f} ({value / plain - 1:+.1%})" for value in others)
        sizes = f"{facts['live_topics']} live topics | {facts['bytes'] / 1e6:,.0f} MB"
        note(f"| {name} | {plain:.2f} | {cells} | {sizes} |")
        return others


def note(text: str) -> None:
    click.echo(text, err=True)


def _shape(topics: int, classes: int = 0, order: int = 3) -> tuple[str, tuple[object, ...]]:
    """A model's name and its options."""
    parts = [f"{topics} topics"] * (topics > 1) + ["classes"] * (classes > 0)
    name = " + ".join(parts) or ("trigram" if order == 3 else f"{order}-gram")
    return name, ("--topics", topics, "--classes", classes, "--order", order)


def perplexity(bench: Bench) -> Iterator[Pair]:
    """With `--min-count 5`. The columns are as `Bench.perplexities` gives them."""
    for text, shapes in (
        (bench.small, [(1, 0, 5), (1, 256), (20, 0), (20, 256), (100, 0)]),
        (bench.large, [(20, 0), (20, 256), (100, 0), (100, 256)]),
    ):
        for name, options in (_shape(*shape) for shape in shapes):
            bench.build("train", text, "model", "--min-count", 5, *options)
            bench.note_quality(f"{text.stem}, {name}")
            if text == bench.small:
                note(f"  each sentence alone: {bench.perplexities('--documents', 'lines')[1]:.2f}")
    yield from ()


def training(bench: Bench) -> Iterator[Pair]:
    """With every word kept, as KenLM has it, so that all the perplexities compare."""
    peers, points = {}, []
    for order in (5, 3):
        name, peers[order] = (
            f"KenLM {_shape(1, 0, order)[0]}",
            bench.build_kenlm(bench.large, order),
        )
        points.append(Point(name, peers[order].seconds, bench.kenlm_perplexity()))
        megabytes = (bench.folder / "kenlm.binary").stat().st_size / 1e6
        note(f"| {name} | {points[-1].perplexity:.2f} | {megabytes:,.0f} MB |")
    for topics, classes, order in ((1, 0, 5), (1, 0, 3), (1, 256, 3), (20, 256, 3), (20, 0, 3)):
        name, options = _shape(topics, classes, order)
        ours = bench.build("train", bench.large, "model", *options)
        uncached, _, cached = bench.note_quality(name)
        points.append(Point(name, ours.seconds, uncached, cached))
        yield Pair(f"text to model: {name}", f"KenLM at order {order}", ours, peers[order])
    if bench.picture:
        draw(points, bench.picture)
    script = "import sys, ldangram; ldangram.load(sys.argv[1]).score('the end')"
    first = measure(sys.executable, "-c", script, bench.folder / "model")
    peer = measure(bench.program("query"), bench.folder / "kenlm.binary")
    yield Pair("a new process's first score", "query", first, peer)
    name, options = _shape(400)
    ours = bench.build("train", bench.large, "model", *options, "--min-count", 5)
    bench.note_quality(f"{name}, --min-count 5")
    yield Pair(f"text to model: {name}", "KenLM at order 3", ours, peers[3])


def scoring(bench: Bench) -> Iterator[Pair]:
    """The perplexity of the large text, under models of the small."""
    binary, shapes = bench.folder / "kenlm.binary", [(1, 0), (20, 0), (20, 256), (400, 0)]
    named = dict(_shape(*shape) for shape in shapes)
    if not binary.exists():
        bench.build_kenlm(bench.small, 3)
        for name, options in named.items():
            bench.build("train", bench.small, name, *options)

    def score(name: str, *options: object) -> Run:
        text = bench.large, "--threads", bench.threads
        return ldangram("perplexity", bench.folder / name, *text, *options)

    peer = measure(bench.program("query"), "-v", "summary", binary, stdin=bench.large)
    plain, topics, *others = named
    yield Pair(f"perplexity: {plain}", "query", score(plain), peer)
    yield Pair(f"perplexity: {topics}", "query", usual := score(topics), peer)
    yield from (Pair(f"perplexity: {name}", topics, score(name), usual) for name in others)
    yield Pair(f"perplexity: {topics} + cache", topics, score(topics, "--cache"), usual)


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
    bench.note_quality("on the cluster")
    yield Pair(
        f"text to model on {bench.threads} one-thread workers", "ours in one process", spread, alone
    )


def first_run(bench: Bench) -> Iterator[Pair]:
    """With no kernel compiled, beside the checkout `--release`."""
    text, model, packed = (bench.folder / name for name in ("text", "model", "packed"))
    text.write_text("".join(bench.held_out.read_text().splitlines(keepends=True)[:500]))
    script = "import sys, ldangram; ldangram.load(sys.argv[1]).score('the end')"

    def run(**environment: Any) -> list[Run]:
        with tempfile.TemporaryDirectory(dir=bench.folder) as empty:
            environment["NUMBA_CACHE_DIR"], environment["PYTHONSAFEPATH"] = empty, "1"
            shutil.rmtree(model, ignore_errors=True)
            runs = [measure(*LDANGRAM, "train", text, "-o", model, **environment)]
            runs.append(measure(sys.executable, "-c", script, model, **environment))
            measure(*LDANGRAM, "pack", model, "-o", packed, "--force", **environment)
            return [*runs, measure(sys.executable, "-c", script, packed, **environment)]

    works = "a first tiny train", "then a first score", "then one from a packed file"
    if bench.release:
        both = zip(works, run(), run(PYTHONPATH=str(bench.release)), strict=True)
        yield from (Pair(work, "the release", ours, peer) for work, ours, peer in both)


SUITES: dict[str, Callable[[Bench], Iterator[Pair]]] = {
    suite.__name__.replace("_", "-"): suite
    for suite in (
        perplexity,
        training,
        scoring,
        first_run,
        shapes,
        lda_pass,
        lda_threads,
        lda_quality,
        cluster,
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
@click.option("--release", type=EXISTING, help="A checkout of an earlier release, for first-run.")
@click.option("--picture", type=click.Path(path_type=Path), help="Where training draws its chart.")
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
