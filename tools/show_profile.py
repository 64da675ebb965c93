#!/usr/bin/env python3
"""Print and plot what `--profile FILE` recorded."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

import click
import numpy as np

MIB, GIB = 2**20, 2**30
_PEAKS = ("rss", "anonymous", "mapped", "disk")


def merge_passes(stages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One record for each stage, with an order's EM passes as one."""
    merged = []
    for name, group in groupby(stages, lambda record: record["stage"].split("-pass-")[0]):
        records = list(group)
        total = {"stage": name, "start": records[0]["start"]}
        total["seconds"] = sum(record["seconds"] for record in records)
        total["in_tasks"] = sum(sum(record["task_seconds"].values()) for record in records)
        merged.append(total | {peak: max(r[f"peak_{peak}"] for r in records) for peak in _PEAKS})
    return merged


def print_table(profile: dict[str, Any]) -> None:
    stages = merge_passes(profile["stages"])
    total = {name: sum(stage[name] for stage in stages) for name in ("seconds", "in_tasks")}
    total |= {peak: max((stage[peak] for stage in stages), default=0) for peak in _PEAKS}
    click.echo(f"{'stage':<12}{'seconds':>9}{'in tasks':>10}", nl=False)
    click.echo("".join(f"{peak + ' MiB':>15}" for peak in _PEAKS))
    for stage in [*stages, total | {"stage": "all"}]:
        click.echo(
            f"{stage['stage']:<12}{stage['seconds']:9.1f}{stage['in_tasks']:10.1f}", nl=False
        )
        click.echo("".join(f"{stage[peak] / MIB:15,.0f}" for peak in _PEAKS))
    budget = profile["budget"]
    click.echo(f"peak RSS is {total['rss'] / budget:.0%} of the budget of {budget / MIB:,.0f} MiB")


def plot(profile: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    seconds, anonymous, mapped, disk = np.array(profile["samples"]).reshape(-1, 4).T
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    memory, storage = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    memory.stackplot(seconds, mapped / MIB, anonymous / MIB, labels=("mapped", "anonymous"))
    memory.axhline(profile["budget"] / MIB, color="black", linestyle="--", label="budget")
    memory.set_ylabel("RSS, MiB")
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    storage.fill_between(seconds, disk / GIB, color="gray")
    storage.set(xlabel="seconds", ylabel="disk, GiB", xlim=(0, None), ylim=(0, None))
    for stage in merge_passes(profile["stages"]):
        memory.axvline(stage["start"], color="gray", linewidth=0.4)
        if stage["seconds"] > seconds[-1] / 70:
            place = stage["start"] + seconds[-1] / 300, 0.97 * profile["budget"] / MIB
            memory.text(*place, stage["stage"], rotation=90, va="top", fontsize=8)
    figure.savefig(path, dpi=100)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--plot", "image", type=click.Path(path_type=Path), help="An image to draw.")
@click.option("--force", is_flag=True, help="Replace the image if it exists.")
def main(file: Path, image: Path | None, force: bool) -> None:
    """Print the time, memory and disk use of each stage in the profile FILE."""
    if image and image.exists() and not force:
        raise click.ClickException(f"{image} exists; pass --force to replace it")
    try:
        profile = json.loads(file.read_bytes())
        print_table(profile)
    except (ValueError, KeyError, TypeError):
        raise click.ClickException(f"{file} is not a profile; make one with --profile") from None
    if image:
        plot(profile, image)


if __name__ == "__main__":
    main()
