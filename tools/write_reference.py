#!/usr/bin/env python3
"""Write docs/reference/ from the commands' help and the public docstrings."""

import ast
import inspect
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import click

from ldangram.cli import main, options

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Written by tools/write_reference.py from the code. Change that, and not this. -->"

COMMANDS_INTRO = """# Commands

This is what `--help` says of each command. The [tutorial](../tutorial.md) shows them at work, the
[glossary](../glossary.md) explains their words, and [input](../input.md) says what TEXT may be."""
SHARED_OPTIONS = {
    "reading text": options.reading,
    "building": options.building,
    "scoring": options.scoring,
}

PYTHON_INTRO = """# Python reference

These are all of the public names, with their docstrings. [Using Python](../python.md) has examples.

| type | what it takes |
|---|---|
| `Sentence` | a string, bytes, or a list of words |
| `Word` | a string, bytes, or a word's id |
| `TextInput` | a path, a list of `pathlib.Path`, or an iterable of documents |
| `StrPath`, `ModelPath` | a string or an `os.PathLike` |
| `Lists`, `GivenWeights` | see [`rescore`](#rescore) |"""
# A name goes under the first heading that its module matches.
HEADINGS = {
    "Scoring": r"api\.(model|document)|jobs\.score",
    "What scoring returns": r"scoring",
    "Making models": r"arpa|jobs\.(train|tune|mix|prune|pack|upgrade|demo)",
    "Inspecting and exporting": r"jobs\.(inspect|export)",
    "Filtering": r"jobs\.filter",
    "Rescoring": r"jobs\.rescore",
    "KenLM's names": r".*kenlm",
    "Adapters": r"integrations",
    "Setting up, and errors": r"",
}
ADAPTERS = {
    "integrations.pyctcdecode": "LanguageModel",
    "integrations.flashlight": "LanguageModel",
    "integrations.datatrove": "LdangramFilter",
}
Definition = ast.FunctionDef | ast.ClassDef


def prose(text: str) -> str:
    """Set flags and the likes of <unk> as code. Markdown would hide those as tags."""
    code = r"`[^`]*`|</?\w+>|(?<![\w-])--\w[\w-]*"
    return re.sub(code, lambda found: f"`{found[0].strip('`')}`", text)


def table(head: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    cells = ([prose(cell).replace("|", r"\|") for cell in row] for row in [head, *rows])
    title, *lines = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([title, "|---|---|", *lines])


def link(heading: str) -> str:
    return f"[`{heading}`](#{re.sub(r'[^a-z0-9_ -]', '', heading.lower()).replace(' ', '-')})"


def option_rows(command: click.Command) -> list[tuple[str, str]]:
    context, rows = click.Context(command, show_default=True), []
    for option in command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            text = re.sub(r" +\[default: (.*)\]", r" Default: \1.", option.help or "")
            if getattr(option.type, "max", None):
                text += f" At most {option.type.max:,}."  # type: ignore[attr-defined]
            if default := option.get_help_extra(context).get("default"):
                text += f" Default: {default}."
            text += " Required." * option.required + " It can be repeated." * option.multiple
            rows.append((f"`{record[0]}`", text))
    return rows


def shared_rows(title: str) -> list[tuple[str, str]]:
    return option_rows(click.command("shared")(SHARED_OPTIONS[title](lambda: None)))


def leaves(name: str, command: click.Command) -> Iterator[tuple[str, click.Command]]:
    if not isinstance(command, click.Group):
        yield name, command
    for child in getattr(command, "commands", {}).values():
        yield from leaves(f"{name} {child.name}", child)


def describe_command(name: str, command: click.Command) -> Iterator[str]:
    yield f"### {name}"
    yield " ".join(["    ldangram", name, *command.collect_usage_pieces(click.Context(command))])
    yield prose(inspect.cleandoc(command.help or ""))
    rows, shared = option_rows(command), []
    for title in SHARED_OPTIONS:
        if set(common := shared_rows(title)) <= set(rows):
            rows = [row for row in rows if row not in common]
            shared.append(f"[{title}](#options-for-{title.replace(' ', '-')})")
    if rows:
        yield table(("option", "meaning"), rows)
    if shared:
        yield f"It also takes the options for {' and '.join(shared)}."


def commands_page() -> Iterator[str]:
    groups = {
        job: dict(leaf for command in commands for leaf in leaves(str(command.name), command))
        for job, commands in main._COMMAND_GROUPS.items()
    }
    yield COMMANDS_INTRO
    yield table(("to", "run"), [(job, ", ".join(map(link, own))) for job, own in groups.items()])
    for job, commands in groups.items():
        yield f"## {job}"
        for name, command in commands.items():
            yield from describe_command(name, command)
    yield "## Shared options"
    for title in SHARED_OPTIONS:
        yield f"### Options for {title}"
        yield table(("option", "meaning"), shared_rows(title))


def source(module: str) -> list[ast.stmt]:
    """It is parsed and not imported, so that no adapter's library is needed."""
    path = ROOT.joinpath("ldangram", *module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(path.read_bytes()).body


@cache
def definitions(module: str) -> dict[str, Definition]:
    return {node.name: node for node in source(module) if isinstance(node, Definition)}


def constant(name: str) -> str:
    """The value of a constant that stands as a default."""
    sources = (path.read_text("utf-8") for path in sorted(ROOT.glob("ldangram/**/*.py")))
    return next(m[1] for text in sources if (m := re.search(rf"^{name} = (\S+)", text, re.M)))


def methods(node: Definition) -> dict[str, ast.FunctionDef]:
    """A class's own, and any that it has from the base of the decoders' adapters."""
    if not isinstance(node, ast.ClassDef):
        return {}
    bases = definitions("integrations.following")
    parents = [bases[name] for name in map(ast.unparse, node.bases) if name in bases]
    members = (member for owner in (*parents, node) for member in owner.body)
    return {
        member.name: member
        for member in members
        if isinstance(member, ast.FunctionDef)
        and not any(ast.unparse(own).endswith(".setter") for own in member.decorator_list)
    }


def parameters(node: Definition) -> dict[str, tuple[ast.expr | None, ast.expr | None]]:
    """The type and default of each parameter or field. A `*` precedes those that need keywords."""
    if isinstance(node, ast.ClassDef):
        if constructor := methods(node).get("__init__"):
            return parameters(constructor)
        fields = (field for field in node.body if isinstance(field, ast.AnnAssign))
        return {ast.unparse(field.target): (field.annotation, field.value) for field in fields}
    given = node.args
    missing = [None] * (len(given.args) - len(given.defaults))
    named = [*given.args, *[ast.arg("*")] * bool(given.kwonlyargs), *given.kwonlyargs]
    defaults = [*missing, *given.defaults, *[None] * bool(given.kwonlyargs), *given.kw_defaults]
    pairs = zip(named, defaults, strict=True)
    return {p.arg: (p.annotation, value) for p, value in pairs if p.arg not in ("self", "cls")}


def signature(name: str, node: Definition) -> str:
    listed = []
    for own, (_, default) in parameters(node).items():
        if default is None or ast.unparse(default).startswith("field("):
            listed.append("*" if own == "_" else own)  # `_` is a dataclass's `KW_ONLY`.
        else:
            value = constant(default.id) if isinstance(default, ast.Name) else ast.unparse(default)
            listed.append(f"{own}={value}")
    returns = getattr(node, "returns", None)
    result = f" -> {ast.unparse(returns)}".replace("'", "") if returns else ""
    if any(ast.unparse(own).endswith("property") for own in node.decorator_list):
        return f"`{name}{result.replace(' ->', ':')}`"
    is_keyword_only = any("kw_only=True" in ast.unparse(own) for own in node.decorator_list)
    return f"`{name}({', '.join(['*'] * is_keyword_only + listed)}){result}`"


def describe(name: str, node: Definition, level: int = 3) -> Iterator[str]:
    text, *sections = re.split(
        r"^(Args|Attributes|Returns|Yields|Raises):\n", ast.get_docstring(node) or "", flags=re.M
    )
    yield f"{'#' * level} {name}"
    if isinstance(node, ast.FunctionDef) or {"Args", "Attributes"} & set(sections):
        yield signature(name, node)
    yield prose(text.strip())
    if isinstance(node, ast.ClassDef) and "IntEnum" in map(ast.unparse, node.bases):
        yield ", ".join(f"`{ast.unparse(own)}`" for own in node.body[1:])
    types = {own: ast.unparse(kind) for own, (kind, _) in parameters(node).items() if kind}
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        items = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", body, re.M)
        if title in ("Args", "Attributes"):
            yield "\n".join(
                f"- **{own}** (`{types[own]}`): {prose(' '.join(meaning.split()))}"
                for own, meaning in items
            )
        else:
            yield f"*{title}:* {prose(' '.join(body.split()))}"
    for own, method in methods(node).items():
        if not own.startswith("_") and ast.get_docstring(method):
            yield from describe(f"{name.removeprefix('integrations.')}.{own}", method, level + 1)


def python_page() -> Iterator[str]:
    stub = ast.parse((ROOT / "ldangram/__init__.pyi").read_bytes())
    imports = (node for node in stub.body if isinstance(node, ast.ImportFrom))
    public = [(alias.name, str(node.module)) for node in imports for alias in node.names]
    public += [(f"{module}.{name}", module) for module, name in ADAPTERS.items()]
    groups: dict[str, dict[str, Definition]] = {heading: {} for heading in HEADINGS}
    for name, module in sorted(public, key=lambda own: (own[0][0].isupper(), own[0])):
        heading = next(own for own, pattern in HEADINGS.items() if re.match(pattern, module))
        groups[heading][name] = definitions(module)[name.rpartition(".")[2]]
    yield PYTHON_INTRO
    yield table(("for", "names"), [(job, ", ".join(map(link, own))) for job, own in groups.items()])
    for heading, names in groups.items():
        yield f"## {heading}"
        for name, node in names.items():
            yield from describe(name, node)


def pages() -> dict[Path, str]:
    return {
        ROOT / "docs/reference" / name: "\n\n".join([NOTICE, *parts]) + "\n"
        for name, parts in (("commands.md", commands_page()), ("python.md", python_page()))
    }


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content, "utf-8")
