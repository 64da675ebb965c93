"""`demo`, on a corpus that every install has: the docstrings of Python and of numpy."""

import ast
import inspect
import json
import re
import sysconfig
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy

from ..api.model import load
from ..engine import Resources, file_job
from ..errors import LdangramError
from ..scoring.results import Evaluation, Topic
from ..store import StrPath
from ..text.options import TextOptions
from .train import train

_HELD_OUT = slice(9, None, 10)  # every tenth module
_MIN_WORDS = 50
_TOPICS = 12
_NOT_PROSE = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}
_NOT_TEXT = re.compile(r">>>|</?s>|\0")
_DEFINITIONS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def _docstrings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DEFINITIONS):
        yield inspect.cleandoc(ast.get_docstring(node) or "")
        for child in node.body:
            yield from _docstrings(child)


def _prose(source: Path) -> str:
    """A module's docstrings, without their examples and underlines."""
    with warnings.catch_warnings(action="ignore"):
        try:
            module = ast.parse(source.read_bytes())
        except (SyntaxError, ValueError):
            return ""
    paragraphs = "\n\n".join(_docstrings(module)).encode(errors="ignore").decode().split("\n\n")
    lines = "\n\n".join(text for text in paragraphs if not _NOT_TEXT.search(text)).splitlines()
    return "\n".join(line for line in lines if not line or any(map(str.isalpha, line)))


def _modules() -> Iterator[str]:
    """One JSON line for each module."""
    for root in (Path(sysconfig.get_path("stdlib")), Path(numpy.__file__).parent):
        for folder in sorted(path for path in root.iterdir() if path.name not in _NOT_PROSE):
            for source in sorted(folder.rglob("*.py")) if folder.is_dir() else [folder]:
                name = source.relative_to(root.parent)
                if source.suffix == ".py" and _NOT_PROSE.isdisjoint(name.parts):
                    text = _prose(source)
                    if len(text.split()) >= _MIN_WORDS:
                        yield json.dumps({"id": name.as_posix(), "text": text}) + "\n"


def _write_once(path: Path, text: str) -> None:
    if not path.exists():
        file_job(path, text.encode).run(None)
    elif path.read_bytes() != text.encode():
        raise LdangramError(f"{path} exists and is not the demo's text; choose another folder")


def demo(
    folder: StrPath | None = None, *, resources: Resources | None = None
) -> tuple[list[Topic], Evaluation]:
    """Train a model on the docstrings of Python and numpy, and test it on every tenth module.

    Args:
        folder: Where to keep `train.jsonl`, `test.jsonl` and `model`. By default they are deleted.
        resources: The memory, threads and scratch space to use.

    Returns:
        The model's topics, and its evaluation on the held-out modules with the cache on.

    Raises:
        LdangramError: `folder` holds other files of those names.
    """
    modules, resources = list(_modules()), resources or Resources()
    with nullcontext(folder) if folder else tempfile.TemporaryDirectory() as place:
        training, held_out = Path(place, "train.jsonl"), Path(place, "test.jsonl")
        Path(place).mkdir(parents=True, exist_ok=True)
        _write_once(held_out, "".join(modules[_HELD_OUT]))
        del modules[_HELD_OUT]
        _write_once(training, "".join(modules))
        path, prose = Path(place, "model"), TextOptions(tokenize=True, lowercase=True)
        train(training, path, topics=_TOPICS, min_count=2, options=prose, resources=resources)
        model = load(path)
        topics = model.list_topics(words=8, phrases=3)
        return topics, model.evaluate(held_out, cache=True, threads=resources.threads)
