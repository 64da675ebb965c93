"""The ways that tokens can be taken."""

LEARNING = 0  # as the document's next words
TRYING = 1  # the same, by a caller that will undo them, so the cache's table must not start again
DECODING = 2  # as running words that leave the topics and the cache as they are
RIVALS = 3  # as candidates for one place
