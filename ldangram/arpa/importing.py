"""`import_arpa`, and an ARPA file wherever a model is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from ..engine import Job, Resources, Source, StoreOutput, Workspace, check_apart
from ..engine.jobs import scratch_for
from ..errors import LdangramError, Unworkable
from ..methods.registry import open_folder
from ..ngrams.index import Index
from ..ngrams.model import StoredModel
from ..ngrams.trie import add_hints
from ..scoring.adaptation import Adaptation
from ..store import Manifest, StrPath, Summary, files, is_packed
from ..store.schema import Baseline, Gate, Ngrams, TokenizerFile, Words
from ..text.options import TextOptions
from ..text.tokenize import Tokenizer
from ..text.vocabulary.lookup import Vocabulary
from .file import ArpaFile, NotArpa
from .reading import (
    ListedNgrams,
    check_tokenizer,
    read_ngrams,
    read_vocabulary,
    write_baseline,
    write_tables,
)

TABLES = "tables"  # a checkpoint
_LISTED = "listed"  # another
_BYTES_PER_WORD, _INDEX_BYTES = 32, 16 << 20  # The vocabulary is mapped, and looked up at random.


def plain_settings(made_by: str, tokenizer: Tokenizer) -> Summary:
    """Those of a model with no topics, and no text of its own. Its order is still to come."""
    plain = {"made_by": made_by, "base": None, "method": "shrinkage", "topics": 1}
    return asdict(TextOptions()) | tokenizer.settings | plain


def finish_plain(workspace: Workspace, index: Index, tokenizer: Tokenizer) -> None:
    """The stages that such a model needs, besides its vocabulary and its baseline."""
    workspace.manifest.settings["order"] = index.order
    workspace.stage(Ngrams.name, lambda folder: {"sizes": index.sizes})
    if tokenizer.subwords:
        workspace.stage(TokenizerFile.name, tokenizer.write_subwords)
    workspace.stage(Gate.name, Adaptation.default("shrinkage", 1).write)
    add_hints(workspace)


def _digest(path: Path) -> str:
    return f"{path.stat().st_size}-{files.checksum(path)}"


def _build(file: ArpaFile, tokenizer: Tokenizer, workspace: Workspace) -> None:
    engine, root = workspace.engine, workspace.root()

    def read(folder: Path) -> Summary:
        workspace.manifest.input["digest"] = _digest(file.path)
        return read_ngrams(engine, file, root, folder)

    engine.progress.step("reading the ARPA file")
    try:
        check_tokenizer(engine, file, tokenizer)
        size = workspace.stage(Words.name, partial(read_vocabulary, engine, file))["size"]
        counts = workspace.stage(_LISTED, read, keep=False)["listed"]
    except LdangramError as error:  # The file has to change, so nothing could be resumed.
        raise Unworkable(*error.args) from None
    order = max(n for n, count in enumerate(counts, 1) if count)

    def sort(folder: Path) -> None:
        listed = [ListedNgrams.open(workspace.path(_LISTED, False), n) for n in range(1, order + 1)]
        index = Index.of_words(folder, order, size)
        write_tables(engine, listed, index, Vocabulary(root), file.path)

    engine.progress.step("sorting its n-grams")
    workspace.stage(TABLES, sort, keep=False)
    workspace.discard(_LISTED)
    index = Index.of_words(workspace.path(TABLES, keep=False), order, size)
    workspace.stage(Baseline.name, partial(write_baseline, engine, index, file.interpolated))
    finish_plain(workspace, index, tokenizer)


def _job(path: Path, output: Path, options: TextOptions) -> Job[None]:
    file, tokenizer = ArpaFile.open(path, options.encoding), Tokenizer(ascii_spaces=True)
    if not file.counts[0]:
        raise LdangramError(f"{path} has no words; check that it is the right file")
    tokenizer = tokenizer.adding(options)
    wanted = Manifest("model", plain_settings("import", tokenizer) | {"encoding": options.encoding})
    source = Source(f"{path.name} {files.stamp(path)}", partial(_digest, path))
    reserve = _BYTES_PER_WORD * min(file.counts[0], path.stat().st_size) + _INDEX_BYTES
    inputs = [path, *map(Path, filter(None, [options.tokenizer]))]
    build = partial(_build, file, tokenizer)
    return Job("import", build, inputs, [StoreOutput(output)], wanted, source, reserve=reserve)


def import_arpa(
    file: StrPath,
    output: StrPath,
    *,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Make a model from an ARPA file. A stopped call resumes if repeated.

    Args:
        file: The ARPA file, compressed or not.
        output: The folder to write.
        options: The file's `encoding`, and how the model is to split the text that it scores:
            `tokenize`, `lowercase` and `tokenizer`. The file's words stay as they are.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The path of `output`, for `load`.

    Raises:
        LdangramError: The file is malformed, `options` do not suit its words, or `output` is in
            the way.
    """
    _job(Path(file), Path(output), options or TextOptions()).run(resources, force)
    return Path(output)


@contextmanager
def imported(
    path: Path, resources: Resources | None = None, output: Path | None = None
) -> Iterator[StoredModel]:
    """An ARPA file as a model until the block ends: in scratch space, or beside `output`."""
    resources = replace(resources or Resources(), profile=None)
    with scratch_for(resources, output) as folder:
        try:
            job = _job(path, folder / "model", TextOptions())
        except NotArpa:
            raise LdangramError(
                f"{path} is not a model: a folder that ldangram wrote, a packed file or an ARPA "
                "file; check the arguments' order"
            ) from None
        replace(job, is_temporary=True).run(replace(resources, scratch=None))
        yield StoredModel.open(folder / "model")


@contextmanager
def opened_folder(path: Path, resources: Resources | None, output: Path) -> Iterator[StoredModel]:
    """A model's folder or an ARPA file, for a job that makes `output` from it."""
    check_apart([output], [path], None)  # An import may take long, so this is told first.
    if path.is_file() and not is_packed(path):
        with imported(path, resources, output) as model:
            yield model
    else:
        yield open_folder(path, resources, output)
