import re

import pytest

from ldangram.engine import progress


def test_training_shows_a_few_steps_and_one_summary(cli, training_text):
    options = training_text, "--topics", 2, "--passes", 2, "--classes", 4
    *steps, summary = cli("train", *options, "-o", "model").err.splitlines()
    assert steps == [
        "reading the text",
        "numbering the words",
        "learning 2 topics",
        "counting the n-grams",
        "sorting the words into 4 classes",
        "working out the probabilities",
        "counting the n-grams of classes",
    ]
    assert re.match(
        r"wrote .*model in .* 160 documents, .* 2 of 2 topics in use, \d+ KiB$", summary
    )
    assert "em-1-pass-2: done in" in cli("train", *options, "-o", "other", "--verbose").err


def test_an_import_on_the_way_is_not_announced(cli, models):
    cli("export", "arpa", models["baseline"], "-o", "model.arpa")
    assert cli("pack", "model.arpa", "-o", "packed").err.count("wrote") == 1


@pytest.mark.parametrize(
    ("skipped", "shown"), [(0, "50%, about 01:40"), (0.25, "62%, about 01:40")]
)
def test_the_time_left_is_that_of_the_whole_step(monkeypatch, capsys, skipped, shown):
    """Half of the work takes 100 s. What a resumed run had already done does not count."""
    now = [1000.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    meters = progress.Progress(True)
    meters.step("finished before")
    meters.step("working")
    with meters.portion(skipped):
        pass
    with meters.portion((1 - skipped) * 2 / 3), meters.meter("jargon", 8, 1) as advance:
        now[0] += 100
        advance(6)
        advance(1)  # It is too soon for another line.
    assert capsys.readouterr().err == f"working\n  {shown} left\n"
