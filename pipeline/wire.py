"""Messages as bytes: MessagePack for the fields, with large arrays in shared memory or in frames of their own."""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, TypeVar

import msgspec
import numpy as np

from stripscan.pipeline.stage import Message

T = TypeVar("T")
Frame = Any  # anything with the buffer protocol

BULK_BYTES = 16384  # smaller arrays are cheaper inline
_ALIGN = 64
_INLINE, _FRAME, _SLOT = range(3)
# Plain numbers only: objects would be pointers, and the name of a record type leaves out its fields.
_DTYPES = {dtype.str: dtype for dtype in (np.dtype(order + code) for order in "<>" for code in "?bBhHiIqQefdFD")}


def _inline(array: object) -> tuple[str, tuple[int, ...], int, object]:
    if not isinstance(array, np.ndarray) or array.dtype.str not in _DTYPES:
        raise NotImplementedError(f"a message cannot hold {getattr(array, 'dtype', type(array).__name__)}")
    return array.dtype.str, array.shape, _INLINE, array.tobytes()


def _view(fields: Any, frames: Sequence[Frame] = (), slot: Frame | None = None) -> np.ndarray:
    """The array that these fields describe. msgspec turns a ValueError or a TypeError into a DecodeError."""
    dtype, shape, where, what = fields
    try:
        if where == _SLOT:
            array = np.frombuffer(slot or b"", _DTYPES[dtype], math.prod(shape), what)
        else:
            array = np.frombuffer(frames[what] if where == _FRAME else what, _DTYPES[dtype])
    except (LookupError, OverflowError) as error:
        raise ValueError(f"no such array ({error})") from None
    if array.size != math.prod(shape):
        raise ValueError("an array's shape does not fit its bytes")
    array = array.reshape(shape)
    array.flags.writeable = False
    return array


def pack(value: object) -> bytes:
    """Encode a struct, arrays and all, as for a checkpoint."""
    return msgspec.msgpack.encode(value, enc_hook=_inline)


def unpack(data: bytes, kind: type[T]) -> T:
    """Undo `pack`. The arrays are writable copies."""
    return msgspec.msgpack.decode(data, type=kind, dec_hook=lambda _, fields: _view(fields).copy())


class Codec:
    """Turns messages into ZeroMQ frames and back.

    A message may own a slot of shared memory. The source's process fills it; later ones read it in place, and an
    array that they pass on unchanged stays where it is.
    """

    def __init__(self, kinds: Iterable[type[Message]]) -> None:
        self._encoder = msgspec.msgpack.Encoder(enc_hook=self._put)
        self._decoder = msgspec.msgpack.Decoder(reduce(operator.or_, set(kinds)), dec_hook=self._get)
        self._frames: list[Frame] = []
        self._slot: Frame | None = None
        self._used = 0
        self._in_slot: dict[int, tuple[np.ndarray, int]] = {}
        #: The slot size that the last encoded message needed for its arrays.
        self.bulk_bytes = 0

    def encode(self, message: Message, slot: Frame | None = None) -> list[Frame]:
        self._frames, self._slot, self._used, self.bulk_bytes = [], slot, 0, 0
        body = self._encoder.encode(message)
        self._slot, self._in_slot = None, {}
        return [body, *self._frames]

    def decode(self, frames: Sequence[Frame], slot: Frame | None = None) -> Message:
        self._frames, self._slot, self._in_slot = list(frames[1:]), slot, {}
        message: Message = self._decoder.decode(frames[0])
        self._slot = None  # or it would stay mapped until the next garbage collection
        return message

    def _put(self, array: object) -> tuple[str, tuple[int, ...], int, object]:
        if not isinstance(array, np.ndarray) or array.nbytes < BULK_BYTES or array.dtype.str not in _DTYPES:
            return _inline(array)
        head = array.dtype.str, array.shape
        if id(array) in self._in_slot:
            return *head, _SLOT, self._in_slot[id(array)][1]
        size = -(-array.nbytes // _ALIGN) * _ALIGN
        self.bulk_bytes += size
        if self._slot is not None and self._used + size <= len(self._slot):
            offset, self._used = self._used, self._used + size
            np.frombuffer(self._slot, array.dtype, array.size, offset).reshape(array.shape)[...] = array
            return *head, _SLOT, offset
        # A copy, because ZeroMQ sends later, by when the stage may have reused its buffer.
        self._frames.append(array.tobytes())
        return *head, _FRAME, len(self._frames) - 1

    def _get(self, _: type, fields: Any) -> np.ndarray:
        array = _view(fields, self._frames, self._slot)
        if fields[2] == _SLOT:
            self._in_slot[id(array)] = array, fields[3]
        return array
