import pytest

import ldangram

RARE = "the sea0 of hestur the sea1 hestinum of the hestanna"  # 30% unknown, as if inflected


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        (RARE, None),
        (RARE.replace("the", "The"), "such as 'The' where the vocabulary has 'the'"),
        (RARE.replace("sea0", "(sea0),"), "such as '(sea0),' where the vocabulary has 'sea0'"),
        ("the hestur hestinum", "67% of the words in the documents are unknown; check"),
    ],
)
def test_only_a_mismatch_is_warned_of(models, tmp_path, caplog, line, warning):
    text = [line] * 30
    ldangram.load(models["baseline"]).evaluate(text)
    ldangram.index(text, tmp_path / "index", order=1, vocab=models["baseline"])
    assert [warning in message for message in caplog.messages] == [True] * 2 * bool(warning)
