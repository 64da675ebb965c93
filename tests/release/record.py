"""Record what a release promises: `python -P tests/release/record.py FOLDER`.

Run it once, with the release's own checkout on PYTHONPATH. The tests then hold every later commit
to it. Like them, it uses only the public API and the command line. All its text is synthetic.
"""

import dataclasses
import enum
import inspect
import io
import json
import math
import random
import re
import subprocess
import sys
from collections import Counter
from importlib.metadata import entry_points
from pathlib import Path

import click
import sentencepiece

import ldangram
from ldangram.cli.main import ldangram as program

# Each store, in the order that they are made, with its command.
STORES = {
    "vocabulary": "vocab train.txt --min-count 2",
    "index": "index train.txt --vocab vocabulary",
    "one-topic": "train index --topics 1",
    "shrinkage": "train index --topics 3 --passes 6",
    "kulhanek": "train index --topics 2 --method kulhanek --passes 2",
    "tokenized": "train prose.txt --topics 2 --order 2 --passes 4 --tokenize --lowercase",
    "subwords": "train train.txt --topics 2 --order 2 --passes 4 --tokenizer pieces.model",
    "400-topics": "train train.txt --topics 400 --order 2 --passes 2 --max-size 14",
    "imported": "import interpolated.arpa",
    "imported-backoff": "import backoff.arpa",
    "mixed": "mix one-topic imported-backoff --weights 0.7,0.3",
    "pruned": "prune shrinkage --ngrams 200",
    "on-a-base": "train train.txt --base imported-backoff --topics 2 --passes 4",
    "tuned": "tune pruned good.txt",
    "packed.ldangram": "pack shrinkage",
    "packed-one-topic.ldangram": "pack one-topic",
}
# The cutoffs and the weights are fitted to `kulhanek`, whose scores no release may move.
RESCORE = "rescore kulhanek lists.jsonl --format jsonl"
JSON_COMMANDS = (
    "perplexity shrinkage held-out.txt --json",
    "perplexity shrinkage held-out.txt --json --cache",
    "score shrinkage held-out.txt --detail words",
    "score shrinkage held-out.txt --cache --open-vocabulary --buckets 5,10",
    "topics shrinkage --json",
    "filter kulhanek pool.txt --cutoffs cutoffs.json -o kept.txt --json",
    f"{RESCORE} --features --weights weights.json",
)
# The docs promise all of KenLM's module, without listing it.
KENLM_NAMES = """BaseFullScore NullContextWrite in_state out_state config log_prob load_method
show_progress arpa_complain"""


def synthetic_text(documents, seed, raw=False):
    generator, lines = random.Random(seed), []
    for number in range(documents):
        words = ["the", "of", *(f"{('sea', 'hill', 'été')[number % 3]}{i}" for i in range(12))]
        for _ in range(5):
            line = " ".join(generator.choices(words, [(i + 1) ** -1.3 for i in range(14)], k=6))
            lines.append(f"{line.capitalize()}, Dr. Lee’s U.S. x-ray (3.5)." if raw else line)
        lines.append("")
    return "\n".join(lines)


def backoff_arpa(text):
    """A normalised backoff trigram, in which every other history has a backoff over 1."""
    sentences = [("<s>", *line.split(), "</s>") for line in text.splitlines() if line]
    counts = Counter(word for sentence in sentences for word in sentence[1:]) + Counter(["<unk>"])
    listed = {(word,): count / counts.total() for word, count in counts.items()}
    listed["<s>",], backoffs = 1e-99, {}
    for order in (2, 3):
        found = Counter(s[i : i + order] for s in sentences for i in range(len(s) - order + 1))
        ngrams = sorted(ngram for ngram, count in found.items() if count > 2)
        for number, history in enumerate(dict.fromkeys(ngram[:-1] for ngram in ngrams)):
            successors = [ngram for ngram in ngrams if ngram[:-1] == history]
            lower = sum(listed[ngram[1:]] for ngram in successors)
            total = (1 + lower) / 2 if number % 2 else lower / 4
            weight = sum(found[ngram] for ngram in successors)
            listed |= {ngram: total * found[ngram] / weight for ngram in successors}
            backoffs[history] = (1 - total) / (1 - lower)
    orders = {n: [ngram for ngram in listed if len(ngram) == n] for n in (1, 2, 3)}
    lines = ["\\data\\", *(f"ngram {n}={len(ngrams)}" for n, ngrams in orders.items())]
    for n, ngrams in orders.items():
        lines.append(f"\n\\{n}-grams:")
        for ngram in ngrams:
            backoff = f"\t{math.log10(backoffs[ngram]):.7f}" if ngram in backoffs else ""
            lines.append(f"{math.log10(listed[ngram]):.7f}\t{' '.join(ngram)}{backoff}")
    return "\n".join([*lines, "\n\\end\\\n"])


def nbest_lists(text):
    """Each sentence of `text` is a reference, among hypotheses with a word changed."""
    generator, lines = random.Random(0), []
    for document, block in enumerate(text.split("\n\n")):
        for reference in block.splitlines():
            words = reference.split()
            wrong = [[*words[:i], generator.choice(text.split()), *words[i + 1 :]] for i in (1, 4)]
            hypotheses = [[" ".join(w), round(-generator.random(), 2)] for w in (words, *wrong)]
            fields = {"id": f"u{len(lines)}", "document": f"d{document}", "reference": reference}
            lines.append(json.dumps(fields | {"hypotheses": hypotheses}) + "\n")
    return "".join(lines)


def sentencepiece_model(text):
    data = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text.splitlines()),
        model_writer=data,
        vocab_size=30,
        character_coverage=1,
        normalization_rule_name="identity",  # Any other rule adds a table of 240 KB.
        minloglevel=2,
    )
    return data.getvalue()


def held_out_for(model):
    return "held-out-prose.txt" if model == "tokenized" else "held-out.txt"


def documented_words():
    """Every word of code in the release's docs, and every flag, spelled as a Python name."""
    root = Path(ldangram.__file__).parents[1]
    pages = [root / "README.md", *root.glob("docs/**/*.md"), *root.glob("data_specs/*.md")]
    text = "".join(page.read_text("utf-8") for page in pages if page.name != "architecture.md")
    code = re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)
    flags = [
        flag.replace("-", "_").strip("_") for own in command_surface().values() for flag in own
    ]
    return set(re.findall(r"\w+", " ".join([*code, *flags, KENLM_NAMES])))


def described(value):
    """The names that a docstring describes: in backticks, or at the head of a line."""
    return set(re.findall(r"(?<=`)\w+(?=`)|(?<=    )\w+(?=: )", value.__doc__ or ""))


def parameters(function):
    """Each parameter's name, whether it can be given by position, and its default."""
    return [
        [p.name, p.kind is not p.KEYWORD_ONLY, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def members(value):
    """The attributes of a class's instances, so far as the class declares them."""
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {*dir(value), *(field.name for field in fields)}


def python_surface(shown):
    """The documented parameters of each documented callable. Any other name has None.

    A positional parameter whose name is not documented keeps only its place.
    """

    def documented(function):
        known = shown | described(function)
        return [
            [name if name in known else None, positional, default]
            for name, positional, default in parameters(function)
            if positional or name in known
        ]

    made_by_users = (
        "Config",
        "LanguageModel",
        "Model",
        "NBest",
        "Resources",
        "State",
        "TextOptions",
    )
    surface = {}
    for name in ldangram.__all__:
        value = getattr(ldangram, name)
        is_called = inspect.isfunction(value) or name in made_by_users
        surface[name] = documented(value) if is_called else None
        if not inspect.isclass(value) or issubclass(value, enum.Enum | Exception):
            continue
        known = shown | described(value)
        known &= {"load", "save"} if name == "Cutoffs" else members(value) - set(dir(tuple))
        for member in sorted(known):
            found = getattr(value, member, None)
            surface[f"{name}.{member}"] = documented(found) if inspect.isroutine(found) else None
    return surface


def command_surface(command=program, name="ldangram"):
    """For each command, the arguments and flags that `--help` shows, with what they take."""
    surface = {name: {}}
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for parameter in command.params:
        facts = parameter.to_info_dict()
        if facts.get("hidden"):
            continue
        for flag in [arguments.index(parameter)] if parameter in arguments else parameter.opts:
            surface[name][str(flag)] = {
                "required": facts["required"],
                "is_flag": facts.get("is_flag", False),
                "repeats": facts["multiple"] or facts["nargs"] < 0,
                "default": facts["default"],
                "choices": list(facts["type"].get("choices", ())),
            }
    for child, found in getattr(command, "commands", {}).items():
        surface |= command_surface(found, f"{name} {child}")
    return surface


def scripts():
    found = entry_points(group="console_scripts")
    return sorted({script.name for script in found if script.module.startswith("ldangram")})


def key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, prefix)}
    if isinstance(value, dict):
        nested = (key_paths(item, f"{prefix}{key}.") for key, item in value.items())
        return {prefix + key for key in value}.union(*nested)
    return set()


def scores(folder, name):
    """`baseline` is the n-gram model alone. The others depend on the topics."""
    model, text = ldangram.load(folder / name), folder / held_out_for(name)
    documents = list(model.score_documents(text, detail="words"))
    found = {
        "words": [word.log10_probability for d in documents for word in d.words],
        "baseline": [word.baseline_log10_probability for d in documents for word in d.words],
        "topic_weights": [weight for d in documents for weight in d.topic_weights],
        "sentences": [model.score(line) for line in text.read_text("utf-8").splitlines()],
        "cache": [d.log10_probability for d in model.score_documents(text, cache=True)],
    }
    if (folder / name).is_dir():
        found["bound"] = [model.evaluate(text, protocol="bound").log10_probability]
    return found


def verdicts(folder):
    model, cutoffs = (
        ldangram.load(folder / "kulhanek"),
        ldangram.Cutoffs.load(folder / "cutoffs.json"),
    )
    return [verdict.reason for verdict in ldangram.judge(model, folder / "pool.txt", cutoffs)]


def totals(printed):
    """Every hypothesis's total, from what `rescore --format jsonl --weights` printed."""
    return [h["total"] for line in printed.splitlines() for h in json.loads(line)["hypotheses"]]


def write_inputs(folder):
    training, held_out = synthetic_text(18, 0), synthetic_text(2, 1) + "the seal of sea0\n"
    junk = [
        "the the the the the the\n" * 5,
        "zq xv qq zx\nvv qz xq\n",
        "sea9 hill8 été7 sea8\n" * 2,
    ]
    texts = {
        "train.txt": training,
        "held-out.txt": held_out,
        "prose.txt": synthetic_text(9, 0, raw=True),
        "held-out-prose.txt": synthetic_text(1, 1, raw=True),
        "good.txt": synthetic_text(300, 2),
        "pool.txt": "\n".join([synthetic_text(4, 3), *junk]),
        "backoff.arpa": backoff_arpa(training),
        "lists.jsonl": nbest_lists(synthetic_text(3, 4)),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")
    (folder / "pieces.model").write_bytes(sentencepiece_model(training))


def record(folder):
    def run(command):
        arguments = [sys.executable, "-P", "-m", "ldangram", *command.split()]
        return subprocess.check_output(arguments, cwd=folder, encoding="utf-8")

    folder.mkdir()
    write_inputs(folder)
    for name, command in STORES.items():
        if name == "imported":
            run("export arpa one-topic -o interpolated.arpa --prune 0,0,1 -q")
        run(f"{command} -o {name} -q")
    run("export counts index -o index.counts -q")
    run("export arpa shrinkage -o adapted.arpa --adapt-to held-out.txt -q")
    run("filter kulhanek pool.txt --like good.txt --save-cutoffs cutoffs.json -o passed.txt -q")
    run(f"{RESCORE} --tune weights.json -q")
    shown = documented_words()
    keys = {c: key_paths(json.loads(run(c).splitlines()[0])) for c in JSON_COMMANDS}
    promises = {
        "stores": STORES,
        "python": python_surface(shown),
        "commands": command_surface(),
        "scripts": scripts(),
        "json": {c: sorted(k for k in keys[c] if set(k.split(".")) <= shown) for c in keys},
    }
    recorded = {name: scores(folder, name) for name in list(STORES)[2:]}
    decisions = {
        "verdicts": verdicts(folder),
        "totals": totals(run(f"{RESCORE} --weights weights.json")),
        "best": run(f"{RESCORE} --weights weights.json --best"),
    }
    for name, value in (("surface", promises), ("scores", recorded), ("decisions", decisions)):
        rounded = json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 7))
        (folder / f"{name}.json").write_text(json.dumps(rounded) + "\n")
    for name in ("good.txt", "passed.txt", "kept.txt", "interpolated.arpa"):
        (folder / name).unlink()


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
