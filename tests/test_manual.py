"""The manual's examples run, its output is real, and its references are up to date."""

import doctest
import json
import re
import shlex
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
import write_reference

import ldangram

from . import corpora
from .test_project import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md")), *sorted(ROOT.glob("data_specs/*.md"))]
EXAMPLES = [DOCS / "python.md", *sorted(DOCS.glob("howto/*.md"))]

# The commonest words of one synthetic subject are renamed, so that models know the examples' words.
ENGLISH = "ship left harbour storm reached coast sea sheep cost crew"
FOR_A_TINY_CORPUS = {"--subwords 8000": "--subwords 400", "--ngrams 2000000": "--ngrams 3000"}


def blocks(page, languages):
    found = re.findall(rf"```({languages})\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert found
    return found


def in_english(corpus):
    return re.sub(r"\bsea(\d)\b", lambda m: ENGLISH.split()[int(m[1])], corpora.as_text(corpus))


def write_texts():
    texts = {
        "corpus": corpora.TRAINING,
        "held-out": corpora.HELD_OUT,
        "good": corpora.GOOD,
        "domain": corpora.GOOD,
        "sample": corpora.TRAINING[::4],
        "junk": [own[:2] * 9 for own in corpora.planted(20, seed=3)],
    }
    for name, corpus in texts.items():
        Path(f"{name}.txt").write_text(in_english(corpus), "utf-8")
    crawl = ["The ship.", "", "x y", *(in_english([own]) for own in corpora.HELD_OUT)]
    records = (json.dumps({"text": text, "good": n > 2}) + "\n" for n, text in enumerate(crawl))
    Path("labelled.jsonl").write_text("".join(records))
    Path("crawl.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in crawl))


def run_command(cli, line):
    """Run a line that starts with `ldangram` in this process, which saves starting another."""
    command, _, file = line.partition(" > ")
    outcome = cli(*shlex.split(command, comments=True)[1:])
    if file:
        Path(file).write_text(outcome.out, "utf-8")
    return outcome.err + outcome.out


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_run(cli, page):
    write_texts()
    names = {}
    for language, code in blocks(page, "sh|python"):
        if language == "python":
            exec(code, names)
            continue
        for shown, smaller in FOR_A_TINY_CORPUS.items():
            code = code.replace(shown, smaller)
        for part in re.split(r"(?m)^(ldangram .*)", code.replace("\\\n", "")):
            if part.startswith("ldangram "):
                run_command(cli, part)
            elif part.strip():
                subprocess.run(["bash", "-e", "-c", part], check=True)


# What differs with Python's version and the machine, and what stands for it.
VARYING = {
    r"^.*compil.*\n": "",
    r"^  (this part: )?\d.*\n": "",  # A slow step says how far it has come.
    r"^(topic .*?%|class .*? words)  \S.*": r"\1 WORDS",
    r"^ {18}\S.*": "PHRASES",
    r"'[^']*'": "WORD",
    r"^wrote .* in [\d.:]+( s)?:": "wrote PATH in TIME:",
    r"\d[\d,]*(\.\d+)?": "0",
    r" +": " ",
}


def has_form(shown, real):
    for pattern, replacement in VARYING.items():
        shown, real = (re.sub(pattern, replacement, text, flags=re.M) for text in (shown, real))
    return doctest.OutputChecker().check_output(shown, real, doctest.ELLIPSIS)


def test_a_form_allows_only_for_numbers_and_the_models_words():
    shown = "topic 0   9.4%  file read\n...\ntokens  72,505 (-1.5%)\n"
    assert has_form(shown, "topic 10 11.0%  array\ntopic 11\ntokens 9 (-20.0%)\n")
    assert not has_form(shown, "topic 0   9.4%  file read\nwords  72,505 (-1.5%)\n")
    assert not has_form(shown, "topic 0   9.4%  file read\ntokens  72,505 (+1.5%)\n")
    assert not has_form(shown, "topic 0   9.4%\ntokens  72,505 (-1.5%)\n")


def test_the_tutorial_gives_what_it_shows(cli, capsys):
    names, printed = {}, {}
    for language, code in blocks(DOCS / "tutorial.md", "console|pycon"):
        for line, shown in re.findall(r"(?m)^(?:\$|>>>) (.*)\n((?:(?!\$|>>>).*\n)*)", code):
            if language == "console":
                real = run_command(cli, line)
            else:
                exec(compile(line, "tutorial.md", "single"), names)
                real = capsys.readouterr().out
            assert has_form(shown, real), f"{line}\nnow prints:\n{real}"
            printed[line] = real

    # What the text says of the figures must hold too.
    topics, cached, packed = (
        [float(figure) for figure in re.findall(r"([\d.]+) +Kneser-Ney", real)]
        for line, real in printed.items()
        if line.startswith("ldangram perplexity")
    )
    assert all(a < b for a, b in pairwise([cached[0], cached[1], topics[0]]))
    assert topics[0] < 0.95 * float(
        re.findall(r"Kneser-Ney ([\d.]+)", "".join(printed.values()))[0]
    )
    assert printed["ldangram demo demo"].count("topic ") >= 12
    assert packed[0] == pytest.approx(cached[1], rel=0.01)
    fluent, shuffled, on_subject, off_subject = (
        float(real) for line, real in printed.items() if line.startswith("round(")
    )
    assert fluent > shuffled and on_subject > off_subject
    assert "'kowalczyk'" in "".join(printed.values())


def test_the_references_are_up_to_date():
    pages = write_reference.pages()
    stale = [page.name for page, text in pages.items() if page.read_text("utf-8") != text]
    assert not stale, "run .venv/bin/python tools/write_reference.py, and commit what it writes"
    python = pages[DOCS / "reference/python.md"]
    assert set(ldangram.__all__) <= set(re.findall(r"(?m)^### (\w+)$", python))


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
