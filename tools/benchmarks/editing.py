#!/usr/bin/env python3
"""Import, topics on a base, mixing, pruning and packing, on real text and beside KenLM.

KenLM's programs must be on PATH.
"""

import random
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import click
import numpy as np
from measuring import EXISTING, ldangram, ldangram_json, measure

import ldangram as library

TEST = click.option("--test", type=EXISTING, required=True, help="The text to report on.")
TEXT = click.argument("text", type=EXISTING)


@click.group(help=__doc__)
def main() -> None:
    pass


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        yield Path(folder)


def sentences_of(text: Path) -> list[str]:
    return [line for line in text.read_text("utf-8").split("\n") if line.strip()]


def without_blank_lines(text: Path, folder: Path) -> Path:
    """KenLM would take each for a sentence."""
    path = folder / f"lines-{text.name}"
    with text.open("rb") as source, path.open("wb") as target:
        target.writelines(line for line in source if line.strip())
    return path


def lmplz(text: Path, folder: Path, order: int, *options: object) -> Path:
    arpa, lines = folder / "lmplz.arpa", without_blank_lines(text, folder)
    measure(
        "lmplz", "-o", order, "-S", "2G", "-T", f"{folder}/", "--arpa", arpa, *options, stdin=lines
    )
    return arpa


def query(arpa: Path, lines: Path) -> np.ndarray:
    printed = measure("query", "-v", "word", arpa, stdin=lines).output
    return np.array(re.findall(r"=\d+ \d+ (\S+)\t", printed), float)


def word_scores(model: Path, text: Path, open_vocabulary: bool = False) -> np.ndarray:
    """(log10 P, is unknown) for each token."""
    documents = library.load(model).score_documents(
        text, detail="words", open_vocabulary=open_vocabulary
    )
    return np.array([(w.log10_probability, w.oov) for d in documents for w in d.words or ()])


def compare_with_query(name: str, arpa: Path, lines: Path, folder: Path) -> None:
    model, again = folder / "imported", folder / "again.arpa"
    ldangram("import", arpa, "-o", model, "--force")
    ldangram("export", "arpa", model, "-o", again, "--force")
    expected = query(arpa, lines)
    ours = np.abs(word_scores(model, lines)[:, 0] - expected).max()
    exported = np.abs(query(again, lines) - expected).max()
    click.echo(
        f"{name}: {len(expected):,} tokens differ by {ours:.1e}, and after export {exported:.1e}"
    )


@main.command()
@TEXT
@TEST
@click.option("--arpa", type=EXISTING, help="Another file to try, on random lines of its words.")
def exact(text: Path, test: Path, arpa: Path | None) -> None:
    """The largest difference from `query` in any token's log10 score."""
    with scratch() as folder:
        if arpa:
            compare_with_query(arpa.name, arpa, random_lines(arpa, folder), folder)
        for order in range(2, 6):
            for pruning in ((), ("--prune", 0, 1)):
                name, made = (
                    f"order {order}{' pruned' * bool(pruning)}",
                    lmplz(text, folder, order, *pruning),
                )
                compare_with_query(name, made, without_blank_lines(test, folder), folder)


def write_random_arpa(path: Path, seed: int, order: int, size: int) -> None:
    """A synthetic model of `size` words, with backoffs from 1e-20 to 1e20 and no score over 0."""
    generator = random.Random(seed)
    words = [f"w{i}" for i in range(size)]
    levels: list[list[tuple[str, ...]]] = [[(word,) for word in ("<unk>", "<s>", "</s>", *words)]]
    for _ in range(1, order):
        # KenLM wants the prefix and the suffix of each n-gram listed.
        successors: dict[tuple[str, ...], list[str]] = {}
        for ngram in levels[-1]:
            if ngram[-1] not in ("<s>", "<unk>"):
                successors.setdefault(ngram[:-1], []).append(ngram[-1])
        levels.append(
            [
                (*ngram, word)
                for ngram in levels[-1]
                if ngram[-1] not in ("</s>", "<unk>") and (after := successors.get(ngram[1:]))
                for word in generator.sample(after, min(len(after), generator.randint(2, 6)))
            ]
        )
    lines = ["\\data\\", *(f"ngram {n}={len(level)}" for n, level in enumerate(levels, 1))]
    highest: dict[tuple[str, ...], float] = {}  # a bound on the scores after each history
    for n, level in enumerate(levels, 1):
        lines += ["", f"\\{n}-grams:"]
        for ngram in level:
            score = generator.uniform(-25, -21 if n < order else 0)
            line = f"{score:.5f}\t{' '.join(ngram)}"
            if n < order and ngram[-1] not in ("</s>", "<unk>"):
                below = highest.get(ngram[1:], -21)
                backoff = generator.uniform(-20, min(20, -below - 0.01))
                highest[ngram] = max(-21, below + backoff)
                line += f"\t{backoff:.5f}"
            lines.append(line)
    path.write_text("\n".join([*lines, "", "\\end\\", ""]))


def random_lines(arpa: Path, folder: Path) -> Path:
    """Lines that are strung together from the file's n-grams and an unknown word."""
    ngrams = re.findall(r"^\S+\t([^\t\n]+)", arpa.read_text("utf-8"), re.MULTILINE)
    parts = [g for g in ngrams if not re.search("</?s>|<unk>", g, re.IGNORECASE)] + ["strange"]
    lines = [" ".join(random.Random(i).choices(parts, k=5)) for i in range(2000)]
    (folder / "random").write_text("\n".join([*lines, ""]), "utf-8")
    return folder / "random"


def compare_packed(name: str, arpa: Path, lines: Path, folder: Path) -> None:
    model, file, trie = folder / "imported", folder / "packed.ldangram", folder / "trie"
    library.import_arpa(arpa, model, force=True)
    library.pack(model, file, force=True)
    measure("build_binary", "-q", 8, "-b", 8, "trie", arpa, trie)
    expected, theirs = query(arpa, lines), query(trie, lines)
    imported, packed = (word_scores(path, lines)[:, 0] for path in (model, file))
    errors = [np.abs(scores - expected).max() for scores in (imported, packed, theirs)]
    click.echo(
        "{}: imported {:.1e}, packed {:.2g}, the trie {:.2g}; ".format(name, *errors)
        + f"highest score {expected.max():.2g}, packed {packed.max():.2g}"
    )


@main.command()
@click.argument("files", nargs=-1, type=EXISTING)
@click.option("--test", type=EXISTING, help="The text for FILES. Without it, their own n-grams.")
def backoff(files: tuple[Path, ...], test: Path | None) -> None:
    """The worst log10 error on ARPA FILES, imported and packed, beside KenLM's quantised trie.

    Without FILES, it tries seeded random models.
    """
    with scratch() as folder:
        for arpa in files:
            lines = without_blank_lines(test, folder) if test else random_lines(arpa, folder)
            compare_packed(arpa.name, arpa, lines, folder)
        if not files:
            arpa = folder / "random.arpa"
            for seed, (size, order) in enumerate(product((8, 1000), range(2, 6))):
                write_random_arpa(arpa, seed, order, size)
                name = f"order {order}, {size} words"
                compare_packed(name, arpa, random_lines(arpa, folder), folder)


def report_gain(name: str, model: Path, test: Path) -> None:
    result = ldangram_json("perplexity", model, test, "--cache")
    base = result["uncached_baseline_perplexity"]
    topics, cached = (result[key] / base - 1 for key in ("uncached_perplexity", "perplexity"))
    click.echo(f"{name}: base {base:.2f}, topics {topics:+.1%}, with the cache {cached:+.1%}")


@main.command()
@TEXT
@TEST
@click.option("--large", type=EXISTING, required=True, help="A larger text, for the second base.")
def base(text: Path, test: Path, large: Path) -> None:
    """Topics from TEXT, on a pruned 4-gram of TEXT and on a trigram of a larger text."""
    with scratch() as folder:
        ldangram(
            "train", text, "--base", lmplz(text, folder, 4, "--prune", 0, 1), "-o", folder / "a"
        )
        report_gain("pruned 4-gram", folder / "a", test)
        ldangram("train", large, "--topics", 1, "-o", folder / "large")
        ldangram("train", text, "--base", folder / "large", "-o", folder / "b")
        report_gain("larger trigram", folder / "b", test)


@main.command()
@click.argument("texts", nargs=2, type=EXISTING)
@click.option("--tune-on", type=EXISTING, required=True)
@click.option("--orders", type=int, nargs=2, default=(3, 3))
@TEST
def mix(texts: tuple[Path, Path], orders: tuple[int, int], tune_on: Path, test: Path) -> None:
    """The mixture of two texts' models, against each and against their exact interpolation."""
    with scratch() as folder:
        models, mixed = [folder / "first", folder / "second"], folder / "mixed"
        for order, text, model in zip(orders, texts, models, strict=True):
            ldangram("train", text, "--topics", 1, "--order", order, "-o", model)
        weights = library.mix(models, mixed, tune_on=tune_on)
        each = 10 ** np.array([word_scores(path, test, True)[:, 0] for path in (*models, mixed)])
        exact, ours = (np.exp(-np.log(p).mean()) for p in (np.dot(weights, each[:2]), each[2]))
        bits = [
            library.load(path).evaluate(test, open_vocabulary=True).bits_per_byte or 0
            for path in (*models, mixed)
        ]
        click.echo(f"weights {np.round(weights, 3)}")
        click.echo(f"bits per byte of each and of the mixture: {np.round(bits, 4)}")
        click.echo(f"perplexity: exact {exact:.2f}, mixed {ours:.2f} ({ours / exact - 1:+.2%})")
        click.echo(f"its sums are off by at most {sum_errors(mixed, test).max():.1e}")


def size_and_perplexity(model: Path, test: Path) -> tuple[int, float]:
    ngrams = sum(ldangram_json("info", model)["ngrams"])
    return ngrams, library.load(model).evaluate(test).baseline_perplexity


@main.command()
@click.argument("model", type=EXISTING)
@TEST
@click.option("--plot", type=click.Path(path_type=Path))
def prune(model: Path, test: Path, plot: Path | None) -> None:
    """A trigram pruned by counts, and by entropy to the same sizes, with its counts and without."""
    whole = size_and_perplexity(model, test)
    curves = {name: [whole] for name in ("counts", "entropy", "entropy, of an imported model")}
    with scratch() as folder:
        arpa, out, imported = folder / "model.arpa", folder / "pruned", folder / "imported"
        ldangram("export", "arpa", model, "-o", arpa)
        ldangram("import", arpa, "-o", imported)
        for counts in ("0,0,1", "0,1,1", "0,1,2", "0,2,2", "0,2,3", "0,3,5", "0,7,11"):
            ldangram("export", "arpa", model, "--prune", counts, "-o", arpa, "--force")
            ldangram("import", arpa, "-o", out, "--force")
            curves["counts"].append(size_and_perplexity(out, test))
            size = curves["counts"][-1][0]
            for name, source in zip(list(curves)[1:], (model, imported), strict=True):
                ldangram("prune", source, "--ngrams", size, "-o", out, "--force")
                curves[name].append(size_and_perplexity(out, test))
            figures = ", ".join(f"{name} {curve[-1][1]:.1f}" for name, curve in curves.items())
            click.echo(f"{counts}: {size:,} n-grams ({size / whole[0]:.1%}): {figures}")
    click.echo(f"whole: {whole[0]:,} n-grams: {whole[1]:.1f}")
    if plot:
        plot_curves(curves, plot)


def plot_curves(curves: dict[str, list[tuple[int, float]]], path: Path) -> None:
    from matplotlib import pyplot, ticker

    figure, axes = pyplot.subplots(figsize=(6, 3.6), layout="constrained")
    for name, curve in curves.items():
        axes.semilogx(*zip(*curve, strict=True), marker="o", label=f"by {name}")
    axes.xaxis.set(minor_locator=ticker.NullLocator(), major_formatter=ticker.EngFormatter())
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.set(xlabel="n-grams kept", ylabel="perplexity")
    axes.legend()
    figure.savefig(path, dpi=110)


def sum_errors(model: Path, test: Path) -> np.ndarray:
    """|Σ P − 1| at random places in the test text's first documents."""
    loaded, generator, errors = library.load(model), random.Random(0), []
    for text in test.read_text("utf-8").split("\n\n")[:100]:
        document = loaded.document()
        for sentence in text.strip().split("\n")[:10]:
            history = sentence.split()[: generator.randint(0, len(sentence.split()))]
            errors.append(abs(document.next_word_probabilities(history).sum() - 1))
            document.score(sentence)
    return np.array(errors)


@main.command()
@TEXT
@TEST
@click.option("--timed", type=EXISTING, required=True, help="A long text, to time scoring on.")
@click.option("--repeats", default=3)
def pack(text: Path, test: Path, timed: Path, repeats: int) -> None:
    """Packed trigrams with `--min-count 5`, beside KenLM's quantised trie of the same n-grams."""
    with scratch() as folder:
        arpa, trie, lines = (
            folder / "model.arpa",
            folder / "trie",
            without_blank_lines(timed, folder),
        )
        for topics in (1, 20):
            model, file = folder / str(topics), folder / f"{topics}.ldangram"
            ldangram("train", text, "--min-count", 5, "--topics", topics, "-o", model)
            ldangram("pack", model, "-o", file)
            if topics == 1:
                ldangram("export", "arpa", model, "-o", arpa)
                measure("build_binary", "-q", 8, "-b", 8, "-a", 22, "trie", arpa, trie)
            size, theirs = file.stat().st_size, trie.stat().st_size
            before, after = (
                ldangram_json("perplexity", m, test)["perplexity"] for m in (model, file)
            )
            errors, ratios = sum_errors(file, test), []
            for _ in range(repeats):
                ours = ldangram("perplexity", file, timed, "--threads", 1)
                peer = measure("query", "-v", "summary", trie, stdin=lines)
                ratios.append(
                    (ours.cpu_seconds / peer.cpu_seconds, ours.cpu_seconds, peer.cpu_seconds)
                )
            click.echo(
                f"{topics} topics: {size:,} bytes, {size / theirs:.3f} of the trie's {theirs:,}; "
                f"perplexity {before:.2f} to {after:.2f} ({after / before - 1:+.2%}); "
                f"sums off by {errors.mean():.2%}, at most {errors.max():.2%}; "
                "CPU time {:.2f} of query's ({:.1f} s and {:.1f} s)".format(
                    *sorted(ratios)[repeats // 2]
                )
            )


@main.command("import")
@TEXT
@click.option("--order", default=5)
def import_speed(text: Path, order: int) -> None:
    """`import` in 1 GiB, beside `build_binary`."""
    with scratch() as folder:
        arpa = lmplz(text, folder, order)
        ours = ldangram("import", arpa, "-o", folder / "model", "--memory", "1G")
        peer = measure("build_binary", arpa, folder / "binary")
        ngrams = sum(ldangram_json("info", folder / "model")["ngrams"])
        click.echo(f"{ngrams:,} n-grams, and {ours.seconds / peer.seconds:.2f} of the time")
        for name, run in (("import", ours), ("build_binary", peer)):
            click.echo(
                f"{name}: {run.seconds:.1f} s, {run.cpu_seconds:.1f} s CPU, {run.peak_mib:.0f} MiB"
            )


if __name__ == "__main__":
    main()
