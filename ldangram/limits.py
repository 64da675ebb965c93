"""The stated limits, which docs/input.md gives to users, and the choices that options have."""

MAX_ORDER = 10
MAX_TOPICS = 4096
MAX_CLASSES = 2048
MAX_WORD_BYTES = 1 << 16
# For lines that must be parsed whole: JSON Lines, SGML and raw prose. Plain text has no limit.
MAX_LINE_CHARACTERS = 1 << 24
# Variational inference treats a longer document as several.
MAX_INFERENCE_TOKENS = 20_000
MAX_TOKENIZER_BYTES = 1 << 28
MAX_MIXED_MODELS = 64
METHODS = ("shrinkage", "kulhanek")
STARTS = ("lower", "random")
COUNT_DIALECTS = ("srilm", "mitlm")
