import pytest

from ldangram import building
from ldangram.training.settings import Settings

TEXT_BYTES_TO_A_WORD = 5.4


# Each has the least and the greatest peak in docs/scale.md, in bytes for each word.
@pytest.mark.parametrize(
    ("order", "topics", "least", "greatest"),
    [
        (2, 1, 11.7, 11.7),
        (2, 20, 21, 21),
        (2, 100, 61, 61),
        (3, 1, 27, 32),
        (3, 20, 25, 32),
        (3, 100, 76, 85),
        (3, 400, 148, 209),
        (5, 20, 98, 98),
        (5, 100, 126, 126),
    ],
)
def test_the_estimate_covers_the_measured_peaks_by_at_most_half(order, topics, least, greatest):
    settings = Settings(topics, "shrinkage", 0, None, "lower", 24, 0, 10, 0)
    tokens_to_a_word = TEXT_BYTES_TO_A_WORD / building._BYTES_TO_A_WORD
    estimate = tokens_to_a_word * building._training_disk_per_token(settings, order)
    assert greatest <= estimate <= 1.5 * least
