"""Version 1's gzip, read back by zlib's."""

import gzip
import hashlib
import random

import pytest

from gpuyard.node.v1 import packing

NOISE = random.Random(1).randbytes(3000)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"a",
        b"a" * 2000,
        NOISE,
        b"".join(NOISE[:length] + b"|" for length in range(262)),
        *(NOISE[:9] + b"." * (distance - 9) + NOISE[:9] for distance in (32_768, 32_769)),
    ],
    ids=len,
)
def test_what_is_packed_comes_back(data):
    assert gzip.decompress(packing.gzip(data)) == data


def test_random_texts_come_back():
    rng = random.Random(2)
    for _ in range(60):
        words = [rng.randbytes(rng.randrange(1, 12)) for _ in range(rng.randrange(1, 40))]
        data = b"".join(rng.choices(words, k=rng.randrange(200)))
        assert gzip.decompress(packing.gzip(data)) == data


def test_no_code_passes_15_bits_however_skewed_the_counts():
    codes = packing._codes({symbol: 2**symbol for symbol in range(30)}).values()
    assert max(map(len, codes)) <= 15
    assert sum(2 ** -len(code) for code in codes) == 1


def test_the_bytes_never_change_since_that_would_replace_every_node():
    data = "".join(f"step {number**3} of {number % 7}\n" for number in range(400)).encode()
    packed = packing.gzip(data)
    assert len(packed) < 1.15 * len(gzip.compress(data))
    assert hashlib.sha256(packed).hexdigest()[:16] == "3844a2329bff4ebc"
