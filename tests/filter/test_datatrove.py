import json

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from ldangram.integrations.datatrove import LdangramFilter

from .conftest import POOL, as_jsonl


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
    assert kept[0]["metadata"]["topic_gain"] > 1
    expected = [reason for reason in reasons if reason not in (None, "empty")]  # Its reader's job.
    assert [record["metadata"]["filter_reason"] for record in dropped] == expected
