"""The commands' public functions, called with what only Python can give them."""

import json
import re

import pytest

import ldangram

from .. import corpora


@pytest.mark.parametrize(
    ("command", "function", "keyword"),
    [
        ("score", ldangram.export_scores, "text"),
        ("report", ldangram.report, "text"),
        ("export arpa --adapt-to", ldangram.export_arpa, "adapt_to"),
    ],
)
def test_strings_and_documents_give_the_commands_file(
    cli, models, held_out, tmp_path, command, function, keyword
):
    model, (name, *rest) = models["shrinkage"], command.split()
    cli(name, *rest[:1], model, *rest[1:], held_out, "-o", "expected")
    function(str(model), output="from-path", **{keyword: str(held_out)})
    function(model, output="from-documents", **{keyword: iter(corpora.HELD_OUT)})
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_export_counts_returns_its_files(models, tmp_path):
    paths = ldangram.export_counts(str(models["shrinkage"]), str(tmp_path / "counts"))
    assert len(paths) == 4 and paths == sorted(tmp_path.iterdir())


def test_info_is_what_the_command_prints(cli, index):
    assert ldangram.info(str(index)) == json.loads(cli("info", index, "--json").out)


@pytest.mark.parametrize(
    "wrong", [{"detail": "all"}, {"buckets": "halves"}, {"buckets": (9, 3)}, {"buckets": (3,)}]
)
def test_export_scores_checks_what_the_parser_would(models, held_out, wrong):
    with pytest.raises(ldangram.LdangramError, match=f"`{next(iter(wrong))}` must be"):
        ldangram.export_scores(models["baseline"], held_out, **wrong)


def test_export_counts_checks_its_dialect(index, tmp_path):
    with pytest.raises(ldangram.LdangramError, match="`dialect` must be"):
        ldangram.export_counts(index, tmp_path / "counts", dialect="kenlm")


def test_progress_names_a_flag_in_the_shell_and_an_argument_in_python(
    models, held_out, capsys, cli
):
    shown = ldangram.Resources(progress=True)
    ldangram.export_scores(models["baseline"], held_out, buckets="thirds", resources=shown)
    low, high = re.search(r"`buckets=\(([\d.]+), ([\d.]+)\)`", capsys.readouterr().err).groups()
    said = cli("score", models["baseline"], held_out, "--buckets", "thirds").err
    assert f"--buckets {low},{high}\n" in said
