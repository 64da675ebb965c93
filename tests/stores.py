"""Read stores with numpy and zarr alone, as data_specs/ describes them."""

import json
import zlib

import numpy as np
import zarr


def manifest(store):
    return json.loads((store / "manifest.json").read_text())


def edit_manifest(store, change):
    """Apply `change` to its fields, and keep its checksum right."""
    fields = manifest(store)
    del fields["crc32"]
    change(fields)
    fields["crc32"] = f"{zlib.crc32(json.dumps(fields, sort_keys=True).encode()):08x}"
    (store / "manifest.json").write_text(json.dumps(fields))


def contents(store):
    """All that must be equal in two stores that are the same, bit for bit."""
    paths = (path for path in store.rglob("*") if path.is_file() and path.name != "manifest.json")
    return {str(path.relative_to(store)): path.read_bytes() for path in paths} | manifest(store)[
        "stages"
    ]


def words(store):
    text, offsets, positions = (
        np.load(store / f"vocabulary/{name}.npy") for name in ("text", "offsets", "positions")
    )
    return [text[offsets[i] : offsets[i + 1]].tobytes().decode() for i in positions]


def chunked(path):
    return zarr.open_array(path, mode="r")[:]


def corpus(index):
    spelled = np.array(words(index), object)[chunked(index / "corpus/tokens.zarr")]
    documents = np.split(spelled, chunked(index / "corpus/documents.zarr")[1:-1])
    return [[part.split() for part in " ".join(tokens).split("</s>")[:-1]] for tokens in documents]


def index_ngrams(index, order):
    vocabulary = words(index)
    if order == 1:
        return [(word,) for word in vocabulary]
    last, offsets = (np.load(index / f"order-{order}/{name}.npy") for name in ("words", "offsets"))
    return [
        (*history, vocabulary[word])
        for row, history in enumerate(index_ngrams(index, order - 1))
        for word in last[offsets[row] : offsets[row + 1]]
    ]


def model_ngrams(model):
    vocabulary = words(model)
    last = np.load(model / "baseline/entries.npy")["words"]
    offsets = np.load(model / "baseline/histories.npy")["offsets"]
    ngrams = [(word,) for word in vocabulary]
    for row in range(len(offsets) - 1):
        ngrams += [
            (*ngrams[row], vocabulary[word]) for word in last[offsets[row] : offsets[row + 1]]
        ]
    return ngrams


def expected_counts(model):
    orders = range(1, manifest(model)["settings"]["order"] + 1)
    rows = np.concatenate([chunked(model / f"topics/expected-{n}.zarr") for n in orders])
    return dict(zip(model_ngrams(model), rows.astype(float), strict=True))


def marked(model, name):
    """The n-grams that `topics/has_posterior.npy` or `topics/is_anchored.npy` marks, in order."""
    groups = np.load(model / f"topics/{name}.npy")
    bits = np.unpackbits(groups[:, :2].copy().view(np.uint8), bitorder="little")
    return [ngram for ngram, bit in zip(model_ngrams(model), bits, strict=False) if bit]


def posteriors(model):
    """Each n-gram's: its own, or else that of its longest suffix with one."""
    table = np.load(model / "topics/posteriors.npy") / 65535
    found = dict(zip(marked(model, "has_posterior"), table, strict=True))
    for ngram in model_ngrams(model):
        found.setdefault(ngram, found.get(ngram[1:]))
    return {ngram: found[ngram] for ngram in model_ngrams(model)}


def arpa(path):
    """Each n-gram's log10 probability and backoff."""
    rows = (line.split("\t") for line in path.read_text("utf-8").splitlines() if "\t" in line)
    return {tuple(row[1].split(" ")): (float(row[0]), float([*row, 0][2])) for row in rows}


def gate(model):
    """The rates, and the weights of the topics' gate and of the cache's two."""
    return [np.load(model / f"gate/{name}.npy") for name in ("rates", "topics", "cache")]
