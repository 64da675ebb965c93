"""Record what a release promises: `python tests/release/record.py FOLDER`.

Run it once, with the release itself on the path. The tests then hold every later commit to it.
"""

import inspect
import json
import random
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import click

import ldangram
from ldangram.cli.main import ldangram as program

MODELS = {
    "one-topic": "train index --topics 1",
    "shrinkage": "train index --topics 3",
    "kulhanek": "train index --topics 2 --method kulhanek --passes 3",
    "tokenized": "train prose.txt --topics 2 --order 2 --passes 4 --tokenize --lowercase",
}
STORES = {
    "vocabulary": "vocab train.txt --min-count 2",
    "index": "index train.txt --vocab vocabulary",
    **MODELS,
}
JSON_COMMANDS = (
    "perplexity shrinkage held-out.txt --json",
    "perplexity shrinkage held-out.txt --json --cache",
    "score shrinkage held-out.txt --detail words",
    "topics shrinkage --json",
    *(f"info {store} --json" for store in ("vocabulary", "index", "shrinkage", "kulhanek")),
)


def synthetic_text(documents, seed, raw=False):
    generator, lines = random.Random(seed), []
    for number in range(documents):
        words = ["the", "of", *(f"{('sea', 'hill', 'été')[number % 3]}{i}" for i in range(12))]
        for _ in range(5):
            line = " ".join(generator.choices(words, [(i + 1) ** -1.3 for i in range(14)], k=6))
            lines.append(f"{line.capitalize()}, Dr. Lee’s U.S. x-ray (3.5)." if raw else line)
        lines.append("")
    return "\n".join(lines)


def held_out_for(model):
    return "held-out-prose.txt" if model == "tokenized" else "held-out.txt"


def _parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def python_surface():
    """The parameters of each public function, class and method. A property has None."""
    surface = {}
    for name in ldangram.__all__:
        value = getattr(ldangram, name)
        is_ours_to_make = name in ("DecodingView", "Document", "LdangramError")
        surface[name] = None if is_ours_to_make else _parameters(value)
        for member, found in inspect.getmembers(value) if inspect.isclass(value) else ():
            if not member.startswith("_") and inspect.isfunction(found):
                surface[f"{name}.{member}"] = _parameters(found)
            elif isinstance(found, property):
                surface[f"{name}.{member}"] = None
    return surface


def command_surface(command=program, name="ldangram"):
    """For each command, its arguments and flags, with what they take."""
    surface = {name: {}}
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for parameter in command.params:
        facts = parameter.to_info_dict()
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
    model, text = ldangram.load(folder / name), folder / held_out_for(name)
    documents = list(model.score_documents(text, detail="words"))
    return {
        "words": [word.log10_probability for d in documents for word in d.words],
        "baseline": [word.baseline_log10_probability for d in documents for word in d.words],
        "topic_weights": [weight for d in documents for weight in d.topic_weights],
        "sentences": [model.score(line) for line in text.read_text("utf-8").splitlines()],
        "bound": [model.evaluate(text, protocol="bound").log10_probability],
    }


def record(folder):
    def run(command):
        arguments = [sys.executable, "-P", "-m", "ldangram", *command.split()]
        return subprocess.run(arguments, cwd=folder, check=True, stdout=subprocess.PIPE).stdout

    folder.mkdir()
    for name, documents, seed in (("train", 30, 0), ("held-out", 2, 1)):
        (folder / f"{name}.txt").write_text(synthetic_text(documents, seed), "utf-8")
    for name, documents, seed in (("prose", 12, 0), ("held-out-prose", 1, 1)):
        (folder / f"{name}.txt").write_text(synthetic_text(documents, seed, raw=True), "utf-8")
    for name, command in STORES.items():
        run(f"{command} -o {name} -q")
    run("export counts index -o index.counts -q")
    run("export arpa shrinkage -o adapted.arpa --adapt-to held-out.txt -q")
    promises = {
        "python": python_surface(),
        "commands": command_surface(),
        "scripts": scripts(),
        "json": {c: sorted(key_paths(json.loads(run(c).splitlines()[0]))) for c in JSON_COMMANDS},
    }
    recorded = {name: scores(folder, name) for name in MODELS}
    for name, value in (("surface", promises), ("scores", recorded)):
        (folder / f"{name}.json").write_text(json.dumps(value) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
