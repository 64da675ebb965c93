import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from . import corpora

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("data_specs/*.md")),
]
EXAMPLES = [ROOT / "docs/python.md", *sorted(ROOT.glob("docs/howto/*.md"))]


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_run(models, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    corpora.write(tmp_path / "corpus.txt", corpora.TRAINING)
    corpora.write(tmp_path / "held-out.txt", corpora.HELD_OUT)
    corpora.write(tmp_path / "good.txt", corpora.GOOD)
    corpora.write(tmp_path / "sample.txt", corpora.TRAINING[::4])
    crawl = ["The sea0.", "", "x y", *(corpora.as_text([own]) for own in corpora.HELD_OUT)]
    (tmp_path / "crawl.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in crawl))
    blocks, names = re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL), {}
    assert blocks
    for language, code in blocks:
        if language == "sh":
            subprocess.run(["bash", "-e", "-c", code], check=True)
        else:
            exec(code, names)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
                ]


def test_imports_run_one_way():
    layers = re.findall(
        r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
    )
    for number, layer in enumerate(layers):
        for source in (ROOT / "ldangram" / layer).rglob("*.py"):
            depth = len(source.relative_to(ROOT / "ldangram").parts)
            for node in ast.walk(ast.parse(source.read_text())):
                if isinstance(node, ast.ImportFrom) and node.level == depth and node.module:
                    assert node.module.split(".")[0] not in layers[number + 1 :], source


def test_every_kernel_says_what_it_takes():
    for source in (ROOT / "ldangram").rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
            if any(name.endswith("kernel") for name in decorators):
                assert ast.get_docstring(node), f"{source.name}: {node.name}"


def test_only_the_schema_names_a_stored_array():
    stages = "vocabulary|corpus|ngrams|baseline|rows|topics|order-[^/]*"
    for source in (ROOT / "ldangram").rglob("*.py"):
        assert not re.search(rf'"({stages})/|/ f?"({stages})"', source.read_text()), source
