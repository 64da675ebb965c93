"""Each record's perplexity by SentencePiece and KenLM, line by line as in CCNet, and no more.

Its arguments are the two models and a file of JSON Lines. CCNet would normalise the text too.
"""

import json
import sys
from pathlib import Path

import kenlm
import sentencepiece

if __name__ == "__main__":
    pieces, model = sentencepiece.SentencePieceProcessor(sys.argv[1]), kenlm.Model(sys.argv[2])
    with Path(sys.argv[3]).open() as records:
        for record in records:
            log10 = tokens = 0
            for line in json.loads(record)["text"].splitlines():
                split = pieces.encode(line, out_type=str)
                log10, tokens = log10 + model.score(" ".join(split)), tokens + len(split) + 1
            print(10 ** (-log10 / max(tokens, 1)))
