"""`import_arpa`, and an ARPA file wherever a model is asked for."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from ..engine.jobs import Job
from ..engine.publishing import Source
from ..engine.resources import Resources
from ..engine.workspace import Workspace
from ..errors import LdangramError, Unworkable
from ..model.adaptation import Adaptation
from ..model.method import Method
from ..model.stored import StoredModel
from ..ngrams.index import Index
from ..store import files, schema
from ..store.manifest import Manifest, Summary
from ..store.packed import is_packed
from ..store.schema import Baseline, Gate, Subwords, Words
from ..text.options import TextOptions
from ..text.tokenizer import Tokenizer
from ..text.vocabulary import Vocabulary
from ..training.baseline import write_ngrams
from .arpa import ArpaFile, NotArpa
from .reading import Ngrams, read_ngrams, read_vocabulary
from .tables import write_baseline, write_tables

TABLES = "tables"  # a checkpoint
_LISTED = "listed"  # another
_BYTES_FOR_A_WORD, _INDEX_BYTES = 32, 16 << 20  # The vocabulary is mapped, and looked up at random.


def plain_settings(made_by: str, tokenizer: Tokenizer) -> Summary:
    """Those of a model with no topics, and no text of its own. Its order is still to come."""
    plain = {"made_by": made_by, "base": None, "method": "shrinkage", "topics": 1}
    return asdict(TextOptions()) | tokenizer.settings | plain


def finish_plain(workspace: Workspace, index: Index, tokenizer: Tokenizer) -> None:
    """The stages that such a model needs, besides its vocabulary and its baseline."""
    workspace.manifest.settings["order"] = index.order
    workspace.stage(
        schema.Ngrams.name, lambda folder: write_ngrams(workspace.engine, index.tables, [], folder)
    )
    if tokenizer.subwords:
        workspace.stage(Subwords.name, tokenizer.write_subwords)
    workspace.stage(Gate.name, Adaptation.default(Method.name, 1).write)


def _digest(path: Path) -> str:
    return f"{path.stat().st_size}-{files.checksum(path)}"


def _build(file: ArpaFile, tokenizer: Tokenizer, workspace: Workspace) -> None:
    engine, root = workspace.engine, workspace.root()

    def read(folder: Path) -> Summary:
        workspace.manifest.input["digest"] = _digest(file.path)
        return read_ngrams(engine, file, root, folder)

    try:
        size = workspace.stage(Words.name, partial(read_vocabulary, engine, file))["size"]
        counts = workspace.stage(_LISTED, read, keep=False)["listed"]
    except LdangramError as error:  # The file has to change, so nothing could be resumed.
        raise Unworkable(*error.args) from None
    order = max(n for n, count in enumerate(counts, 1) if count)

    def sort(folder: Path) -> None:
        listed = [Ngrams.open(workspace.path(_LISTED, False), n) for n in range(1, order + 1)]
        write_tables(
            engine, listed, Index.of_words(folder, order, size), Vocabulary(root), file.path
        )

    workspace.stage(TABLES, sort, keep=False)
    workspace.discard(_LISTED)
    index = Index.of_words(workspace.path(TABLES, keep=False), order, size)
    workspace.stage(Baseline.name, partial(write_baseline, engine, index))
    finish_plain(workspace, index, tokenizer)


def _job(path: Path, options: TextOptions) -> Job:
    file, tokenizer = ArpaFile.open(path, options.encoding), Tokenizer(ascii_spaces=True)
    if not file.counts[0]:
        raise LdangramError(f"{path} has no words; check that it is the right file")
    tokenizer = tokenizer.adding(options)
    wanted = Manifest("model", plain_settings("import", tokenizer) | {"encoding": options.encoding})
    source = Source(f"{path.name} {files.stamp(path)}", partial(_digest, path), [path])
    reserve = _BYTES_FOR_A_WORD * min(file.counts[0], path.stat().st_size) + _INDEX_BYTES
    return Job(wanted, source, partial(_build, file, tokenizer), "import", reserve=reserve)


def import_arpa(
    file: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Make a model in the folder `output` from an ARPA file, and return its path for `load`.

    `options` give the file's `encoding`, and how the model is to split the text that it scores:
    `tokenize`, `lowercase` and `tokenizer`. A call that was stopped resumes when it is repeated.
    """
    return _job(Path(file), options or TextOptions()).run(Path(output), resources, force)


@contextmanager
def opened_model(
    path: Path, resources: Resources | None = None, output: Path | None = None
) -> Iterator[StoredModel]:
    """An ARPA file is imported for the while: in scratch space, or else beside `output`."""
    if not path.is_file() or is_packed(path):
        yield StoredModel.open(path)
        return
    try:
        job = _job(path, TextOptions())
    except NotArpa:
        raise LdangramError(
            f"{path} is not a model: a folder that ldangram wrote, a packed file or an ARPA file; "
            "check the arguments' order"
        ) from None
    resources = replace(resources or Resources(), profile=None)
    if parent := resources.scratch or (output and output.parent):
        Path(parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="ldangram-scratch-", dir=parent) as folder:
        job = job if output else job._replace(rehearsal=None)  # Scoring compiles as it goes.
        yield StoredModel.open(job.run(Path(folder, "model"), resources, force=False))


@contextmanager
def opened_folder(path: Path, resources: Resources | None, output: Path) -> Iterator[StoredModel]:
    """The same, for a job that makes `output` and needs more than a packed file holds."""
    if path.resolve() == output.resolve():
        raise LdangramError(f"{output} is also used by this command; choose another name")
    with opened_model(path, resources, output) as model:
        model.check_is_folder()
        yield model
