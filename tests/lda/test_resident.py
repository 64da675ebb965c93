import pytest

import ldangram
from ldangram import Resources
from ldangram.lda import EM, ResidentEM, em, resident
from ldangram.methods.shrinkage import fitting

from .. import stores

OPTIONS = {"topics": 4, "passes": 7}


@pytest.fixture(autouse=True)
def samples_that_carry(monkeypatch):
    monkeypatch.setattr(fitting, "MANY_TOPICS", 4)
    monkeypatch.setattr(fitting, "SMALL_SAMPLE_TOKENS", 10)


def out_of_core(patch):
    patch.setattr(resident, "_MIN_BLOCK", 1 << 40)


def passes(store):
    stages = stores.manifest(store)["stages"]
    return {name: summary for name, summary in stages.items() if "bound" in summary}


@pytest.mark.parametrize("topics", [4, 70])
def test_memory_and_shards_give_the_same_bytes(index, tmp_path, monkeypatch, tiny_tasks, topics):
    def train(name, threads):
        options = OPTIONS | {"topics": topics, "resources": Resources(threads=threads)}
        model = ldangram.train(index, tmp_path / name, **options)
        return stores.contents(model), passes(model)

    with monkeypatch.context() as patch:
        patch.delattr(em, "run_e_step")
        alone = train("alone", 1)
        patch.setattr(resident, "_MIN_BLOCK", 1000)
        patch.setattr(resident, "_MAX_BLOCK", 1000)
        patch.setattr(resident, "_CELLS_PER_STEP", 100)
        assert train("threads", 5) == alone
    monkeypatch.delattr(ResidentEM, "_pass_over")
    tiny_tasks(200_000)
    assert train("shards", 3) == alone


@pytest.mark.parametrize(("starts_out", "ends_out"), [(False, False), (False, True), (True, False)])
def test_a_run_resumes_from_its_last_checkpoint_in_either_way(
    index, tmp_path, monkeypatch, starts_out, ends_out
):
    whole, summarise = ldangram.train(index, tmp_path / "whole", **OPTIONS), EM._summarise

    def stop_in_the_sixth(self, *arguments):
        if len(self.passes) == 5:
            raise KeyboardInterrupt
        return summarise(self, *arguments)

    sample_work = passes(whole)["em-1-pass-1"]["tokens"] * (4 + 20) * (10 + 10)
    monkeypatch.setattr(resident, "CHECKPOINT_WORK", 1.5 * sample_work)
    options = OPTIONS | {"resources": Resources(threads=1)}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(EM, "_summarise", stop_in_the_sixth)
        if starts_out:
            out_of_core(patch)
        ldangram.train(index, tmp_path / "model", **options)
    saved = 5 if starts_out else 4
    assert len(passes(tmp_path / "model.partial")) == saved
    assert [path.name for path in tmp_path.rglob("em-*")] == [f"em-1-pass-{saved}"]

    if ends_out:
        out_of_core(monkeypatch)
    model = ldangram.train(index, tmp_path / "model", **options)
    assert (stores.contents(model), passes(model)) == (stores.contents(whole), passes(whole))
    records = stores.manifest(model)["run"]["stages"]
    timed = [record["stage"] for record in records if "seconds" in record]
    assert [name for name in timed if name in passes(model)] == list(passes(model))
