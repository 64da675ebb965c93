import json

import pytest
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from ldangram import LdangramError
from ldangram.integrations.datatrove import LdangramFilter

from .. import corpora
from .conftest import POOL, as_jsonl, spam


def test_a_pipeline_keeps_what_the_command_would(wanted, cutoffs, reasons, tmp_path):
    def writer(name):
        return JsonlWriter(str(tmp_path / name), "all.jsonl", compression=None)

    def read(name):
        return list(map(json.loads, (tmp_path / name / "all.jsonl").read_text().splitlines()))

    (tmp_path / "pool").mkdir()
    (tmp_path / "pool/a.jsonl").write_text(as_jsonl(POOL))
    block = LdangramFilter(wanted.path, cutoffs, exclusion_writer=writer("dropped"), batch_size=4)
    pipeline = [JsonlReader(str(tmp_path / "pool")), block, writer("kept")]
    LocalPipelineExecutor(pipeline, logging_dir=str(tmp_path / "logs")).run()
    kept, dropped = read("kept"), read("dropped")
    assert [record["text"] for record in kept] == [
        t for t, r in zip(POOL, reasons, strict=True) if not r
    ]
    assert kept[0]["metadata"]["topic_gain"] > 1 > 0 > kept[0]["metadata"]["junk_score"]
    expected = [reason for reason in reasons if reason not in (None, "empty")]  # Its reader's job.
    assert [record["metadata"]["filter_reason"] for record in dropped] == expected


def test_the_block_takes_samples(wanted, contrasting):
    samples = {"like": corpora.GOOD, "unlike": spam(50, 5)}
    assert LdangramFilter(wanted.path, **samples).cutoffs == contrasting
    with pytest.raises(LdangramError, match="either"):
        LdangramFilter(wanted.path, contrasting, **samples)
