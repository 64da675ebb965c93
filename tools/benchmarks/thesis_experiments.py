#!/usr/bin/env python3
"""Rerun chapter 4 of the thesis on any corpus, and draw its three figures."""

import json
import shlex
import shutil
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import click
from measuring import EXISTING, ldangram, ldangram_json

Result = dict[str, Any]

# A title, the column to draw solid, and perhaps one to draw dotted.
_FIGURES = {
    "perplexity": (
        "Perplexity against Kneser-Ney, %: left to right (solid) and by the bound (dotted)",
        "left-to-right",
        "bound",
    ),
    "memory": ("Peak RSS (solid) and model size (dotted), MiB", "peak_mib", "model_mib"),
    "time": ("Training time from text, CPU seconds", "seconds"),
}


def _run(
    corpus: Path, test: Path, method: str, order: int, topics: int, options: list[str], model: Path
) -> Result:
    shutil.rmtree(model, ignore_errors=True)
    chosen = ("--method", method, "--order", order, "--topics", topics)
    run = ldangram("train", corpus, "-o", model, *chosen, *options)
    facts, scores = ldangram_json("info", model), ldangram_json("perplexity", model, test)
    bound = (
        ldangram_json("perplexity", model, test, "--protocol", "bound") if topics > 1 else scores
    )
    shutil.rmtree(model)
    return {
        "words": facts["text"]["words"],
        "baseline": scores["baseline_perplexity"],
        "left-to-right": scores["perplexity"],
        "bound": bound["perplexity"],
        "passes": len(facts["passes"]),
        "live": facts["live_topics"],
        "seconds": run.cpu_seconds,
        "peak_mib": run.peak_mib,
        "model_mib": facts["bytes"] / 2**20,
    }


def _gain(result: Result, protocol: str) -> float:
    return 100 * (result[protocol] / result["baseline"] - 1)


def _name(result: Result) -> str:
    return (
        f"{result['method']}, {result['topics']} topics" if result["topics"] > 1 else "Kneser-Ney"
    )


def _table(results: list[Result]) -> Iterator[str]:
    costs = "| live topics | passes | CPU seconds | peak MiB | model MiB |"
    yield "| words | order | model | perplexity | change | by the bound " + costs
    yield "|---" * 11 + "|"
    for r in results:
        changes = [
            f"{_gain(r, name):+.1f}%" if r["topics"] > 1 else ""
            for name in ("left-to-right", "bound")
        ]
        cells = [
            f"{r['words']:,}",
            r["order"],
            _name(r),
            f"{r['left-to-right']:.2f}",
            *changes,
            r["live"] if r["topics"] > 1 else "",
            r["passes"] or "",
        ]
        cells += [f"{r[name]:,.0f}" for name in ("seconds", "peak_mib", "model_mib")]
        yield "| " + " | ".join(map(str, cells)) + " |"


def _draw(results: list[Result], kind: str, path: Path) -> None:
    from matplotlib.figure import Figure

    orders, names = sorted({r["order"] for r in results}), list(dict.fromkeys(map(_name, results)))
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(1, len(orders), sharey=True, squeeze=False)[0]
    for (panel, order), (colour, name) in product(
        zip(panels, orders, strict=True), enumerate(names)
    ):
        rows = sorted(
            (r for r in results if (r["order"], _name(r)) == (order, name)),
            key=lambda r: r["words"],
        )
        sizes = [r["words"] / 1e6 for r in rows]
        for column, style in zip(_FIGURES[kind][1:], ("o-", "x:"), strict=False):
            values = [_gain(r, column) if kind == "perplexity" else r[column] for r in rows]
            panel.plot(sizes, values, style, color=f"C{colour}", label=name * (style == "o-"))
        panel.set(title=f"order {order}", xlabel="training words, millions")
        panel.set_yscale("linear" if kind == "perplexity" else "log")
    figure.suptitle(_FIGURES[kind][0])
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.savefig(path, dpi=90)


@click.command(context_settings={"show_default": True})
@click.argument("corpora", nargs=-1, required=True, type=EXISTING)
@click.option("--test", type=EXISTING, required=True, help="The held-out text.")
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="A folder.")
@click.option("--order", "orders", multiple=True, type=int, default=(1, 2, 3), help="Repeatable.")
@click.option("--topics", multiple=True, type=int, default=(10,), help="Repeatable.")
@click.option("--options", default="--min-count 5", help="For every `ldangram train`.")
@click.option("--kulhanek-options", default="", help="For that method only.")
def main(
    corpora: tuple[Path, ...],
    test: Path,
    output: Path,
    orders: tuple[int, ...],
    topics: tuple[int, ...],
    options: str,
    kulhanek_options: str,
) -> None:
    """Train Kneser-Ney and both methods on each of CORPORA, a file or folder for each size.

    Results gather in results.json in the output folder, and a repeated run adds those it lacks.
    """
    output.mkdir(parents=True, exist_ok=True)
    saved = output / "results.json"
    known: dict[str, Result] = json.loads(saved.read_text()) if saved.exists() else {}
    models = [("shrinkage", 1), *product(("kulhanek", "shrinkage"), topics)]
    results = []
    for corpus, order, (method, count) in product(corpora, orders, models):
        flags = shlex.split(f"{options} {kulhanek_options}" if method == "kulhanek" else options)
        key = shlex.join(map(str, (corpus, test, order, method, count, *flags)))
        if key not in known:
            click.echo(key, err=True)
            measured = _run(corpus, test, method, order, count, flags, output / "experiment.model")
            known[key] = {"method": method, "order": order, "topics": count, **measured}
            saved.write_text(json.dumps(known, indent=1))
        results.append(known[key])
    click.echo("\n".join(_table(results)))
    for kind in _FIGURES:
        _draw(results, kind, output / f"thesis-{kind}.png")


if __name__ == "__main__":
    main()
