"""Writes gzip (RFC 1951 and 1952) whose bytes depend on the content alone.

zlib's bytes vary with its build, zlib-ng's being other than the original's, and other bytes in a
node's user data replace the node. For the same reason, this output must never change.
"""

import heapq
import struct
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate

# No time, name or operating system.
_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_WINDOW, _SHORTEST, _LONGEST = 32_768, 4, 257
_END, _LONGEST_CODE = 256, 15
# Each symbol of a length or a distance stands for a base, to which this many more bits are added.
_LENGTH_BITS = [max(0, symbol // 4 - 1) for symbol in range(28)]
_DISTANCE_BITS = [max(0, symbol // 2 - 1) for symbol in range(30)]
_LENGTHS = list(accumulate((1 << bits for bits in _LENGTH_BITS[:-1]), initial=3))
_DISTANCES = list(accumulate((1 << bits for bits in _DISTANCE_BITS[:-1]), initial=1))


def gzip(data: bytes) -> bytes:
    bits = _block(data)
    body = int(bits[::-1], 2).to_bytes(-(-len(bits) // 8), "little")
    return _HEADER + body + struct.pack("<II", zlib.crc32(data), len(data))


def _block(data: bytes) -> str:
    """One last block with codes of its own, as a text of bits in the order that they are sent."""
    words = [*_words(data), (_END, "", None, "")]
    symbols = _codes(Counter(word[0] for word in words))
    places = _codes(Counter(word[2] for word in words if word[2] is not None))
    counts = 257 + len(_LENGTHS), len(_DISTANCES)
    bits = ["1", _number(2, 2), _number(counts[0] - 257, 5), _number(counts[1] - 1, 5)]
    # The codes' lengths go in four plain bits each: the three symbols that repeat one go unused.
    bits += [_number(19 - 4, 4), _number(0, 3) * 3, _number(4, 3) * 16]
    for codes, count in zip((symbols, places), counts, strict=True):
        bits += (f"{len(codes.get(symbol, '')):04b}" for symbol in range(count))
    for symbol, longer, place, further in words:
        bits += symbols[symbol], longer, "" if place is None else places[place], further
    return "".join(bits)


def _words(data: bytes) -> Iterator[tuple[int, str, int | None, str]]:
    """Bytes, and repeats of earlier bytes: a length's symbol and bits, and a distance's."""
    at = 0
    while at < len(data):
        length, distance = _repeat(data, at)
        if length:
            size, place = bisect_right(_LENGTHS, length) - 1, bisect_right(_DISTANCES, distance) - 1
            longer = _number(length - _LENGTHS[size], _LENGTH_BITS[size])
            further = _number(distance - _DISTANCES[place], _DISTANCE_BITS[place])
            yield _END + 1 + size, longer, place, further
        else:
            yield data[at], "", None, ""
        at += length or 1


def _repeat(data: bytes, at: int) -> tuple[int, int]:
    """The longest run from `at` that also began earlier, and how far back it last did."""
    best, found = (0, 0), -1
    for length in range(_SHORTEST, min(_LONGEST, len(data) - at) + 1):
        last = length - 1
        if found < 0 or data[found + last] != data[at + last]:
            found = data.rfind(data[at : at + length], max(0, at - _WINDOW), at + last)
        if found < 0:
            break
        best = length, at - found
    return best


def _codes(counts: Mapping[int, int]) -> dict[int, str]:
    """The canonical Huffman code. It needs two symbols, so 0 and 1 are always in it."""
    counts = {0: 1, 1: 1, **counts}
    depths = Counter[int]()
    trees = sorted((count, [symbol]) for symbol, count in counts.items())
    while len(trees) > 1:
        (one, left), (other, right) = heapq.heappop(trees), heapq.heappop(trees)
        depths.update(left + right)
        heapq.heappush(trees, (one + other, left + right))
    if max(depths.values()) > _LONGEST_CODE:
        return _codes({symbol: (count + 1) // 2 for symbol, count in counts.items()})
    codes, code, width = {}, 0, 0
    for depth, symbol in sorted((depth, symbol) for symbol, depth in depths.items()):
        code <<= depth - width
        codes[symbol] = f"{code:0{depth}b}"
        code, width = code + 1, depth
    return codes


def _number(value: int, width: int) -> str:
    """Unlike a code, a number goes from its lowest bit."""
    return f"{value:0{width}b}"[::-1] if width else ""
