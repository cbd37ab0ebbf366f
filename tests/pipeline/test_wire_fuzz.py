"""Damaged messages. `python -m tests.pipeline.test_wire_fuzz N` tries N."""

import sys

import msgspec
import numpy as np
import pytest

from stripscan.pipeline.wire import Codec, pack
from tests.pipeline.toy import Block


@pytest.mark.parametrize("trials", [6000])
def test_a_damaged_message_is_refused_or_shows_only_bytes_that_were_sent(trials):
    random, codec, refused = np.random.default_rng(0), Codec([Block]), 0
    for trial in range(trials):
        size, slot = [(12, None), (20_000, None), (20_000, bytearray(50_000))][trial % 3]
        body, *frames = codec.encode(Block(1, np.arange(size, dtype=np.uint16).reshape(4, -1)), slot)
        body = bytearray(body)
        for at in random.integers(len(body), size=random.integers(1, 3)):
            body[at] = random.integers(256)
        try:
            values = codec.decode([body, *frames], slot).values
        except msgspec.DecodeError:
            refused += 1
            continue
        assert values.dtype.kind in "biufc"
        assert any(values.tobytes() in part for part in (body, *frames, slot or b""))
    assert trials / 2 < refused < trials


@pytest.mark.parametrize("size", [1, 20_000])
def test_records_are_refused_since_they_would_lose_their_fields(size):
    block = Block(1, np.zeros(size, [("row", "i4")]))
    for encode in pack, Codec([Block]).encode:
        with pytest.raises(NotImplementedError):
            encode(block)


if __name__ == "__main__":
    test_a_damaged_message_is_refused_or_shows_only_bytes_that_were_sent(int(sys.argv[1]))
