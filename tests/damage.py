"""Seeded damage to a packed file, which data_specs/packed.md describes."""

import random
import struct
import zlib


def sections(data):
    """Each one's first byte and its size."""
    (count,), found = struct.unpack_from("<Q", data, 24), {}
    for name, kind, first, *shape in struct.iter_unpack("<32s8sQQII", data[64 : 64 + 64 * count]):
        size = int(kind[1:2]) * shape[0] * max(shape[1], 1) * max(shape[2], 1)
        found[name.rstrip(b"\0").decode()] = first, size
    return found


def resealed(data):
    return data[:12] + struct.pack("<I", zlib.crc32(data[16:])) + data[16:]


def variants(data, count):
    """Files with a right checksum, and a few wrong bytes in one section or in the table."""
    generator, places = random.Random(0), sections(data)
    spans = [span for span in places.values() if span[1]] + [(16, 48 + 64 * len(places))] * 4
    for _ in range(count):
        (first, size), changed = generator.choice(spans), bytearray(data)
        for _ in range(generator.choice([1, 1, 2, 20])):
            at = first + generator.randrange(size)
            changed[at] = generator.choice([0, 255, changed[at] ^ 1 << generator.randrange(8)])
        yield resealed(bytes(changed))
