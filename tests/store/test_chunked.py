import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from ldangram import LdangramError
from ldangram.store import ChunkedArray, chunked


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunked, "CHUNK_VALUES", 300)


@pytest.mark.parametrize(
    ("dtype", "shape"), [("i4", (1000,)), ("i8", (7,)), ("f4", (250, 3)), ("i4", (0,))]
)
def test_zarr_reads_what_we_write_and_we_read_what_it_writes(tmp_path, dtype, shape):
    generator = np.random.default_rng(0)
    values = generator.integers(0, 500, shape).astype(dtype)
    ours = ChunkedArray.create(tmp_path / "ours", dtype, *shape)
    cuts = [0, *np.sort(generator.integers(0, len(values) + 1, 3)).tolist(), len(values)]
    for part in generator.permutation(4):
        ours.write(cuts[part], values[cuts[part] : cuts[part + 1]])
    assert np.array_equal(zarr.open_array(ours.path, mode="r")[:], values)

    zarr.create_array(
        tmp_path / "theirs",
        data=values,
        chunks=(ours.chunk_rows, *shape[1:]),
        compressors=[BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()],
    )
    theirs = ChunkedArray.open(tmp_path / "theirs")
    for start in cuts:
        for stop in cuts[cuts.index(start) :]:
            assert np.array_equal(theirs.read(start, stop), values[start:stop])


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("c/1", lambda data: data[:20] + bytes([data[20] ^ 1]) + data[21:], "checksum"),
        ("c/1", lambda data: bytes(4), "checksum"),
        ("zarr.json", lambda data: data.replace(b"300", b"200"), "checksum"),
        ("zarr.json", lambda data: data[:-9], "damaged header"),
        ("zarr.json", lambda data: data.replace(b"little", b"big"), "damaged header"),
    ],
)
def test_damage_is_an_error(tmp_path, file, change, message):
    path = tmp_path / "array"
    ChunkedArray.create(path, np.int32, 1000).write(0, np.arange(1000))
    (path / file).write_bytes(change((path / file).read_bytes()))
    with pytest.raises(LdangramError, match=message):
        ChunkedArray.open(path).read()
