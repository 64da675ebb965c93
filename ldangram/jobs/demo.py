"""A corpus that every install has: the docstrings of the standard library and of numpy."""

import ast
import inspect
import json
import re
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy

from ..engine import Resources, write_file
from ..errors import LdangramError
from ..text.options import TextOptions
from .train import train

_HELD_OUT_EVERY = 10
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
        write_file(path, text.encode, [])
    elif path.read_bytes() != text.encode():
        raise LdangramError(f"{path} exists and is not the demo's text; choose another folder")


def train_demo(folder: Path, resources: Resources) -> tuple[Path, Path]:
    """Returns the model, and the held-out text."""
    modules = list(_modules())
    training, held_out = folder / "train.jsonl", folder / "test.jsonl"
    folder.mkdir(parents=True, exist_ok=True)
    _write_once(held_out, "".join(modules[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]))
    del modules[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    _write_once(training, "".join(modules))
    prose = TextOptions(tokenize=True, lowercase=True)
    model = train(
        training, folder / "model", topics=_TOPICS, min_count=2, options=prose, resources=resources
    )
    return model, held_out
