"""Kernels for packed pixel formats. The caller sees to it that the rows are long enough."""

import numpy as np
from numba import types

from stripscan.stages.jit import array, kernel

_SIGNATURE = types.void(array("uint8", 1), types.int64, types.int64, array("uint16", 2, writable=True))


@kernel(inline="always")
def _lsb_row(row: np.ndarray, bits: int, out: np.ndarray) -> None:
    size = bits // 2  # four pixels fill this many bytes
    for group in range(len(out) // 4):
        for pixel in range(4):
            first, shift = group * size + pixel * bits // 8, pixel * bits % 8
            word = np.uint32(row[first]) | np.uint32(row[first + 1]) << 8
            if shift + bits > 16:
                word |= np.uint32(row[first + 2]) << 16
            out[4 * group + pixel] = (word >> shift) & ((1 << bits) - 1)


@kernel(_SIGNATURE)
def unpack_lsb(data: np.ndarray, stride: int, bits: int, out: np.ndarray) -> None:
    """Mono10p, 12p and 14p: each row is a stream of bits, the least significant first."""
    for y in range(len(out)):
        # Constant widths let the compiler unroll and vectorise.
        if bits == 10:
            _lsb_row(data[y * stride :], 10, out[y])
        elif bits == 12:
            _lsb_row(data[y * stride :], 12, out[y])
        else:
            _lsb_row(data[y * stride :], 14, out[y])


@kernel(_SIGNATURE)
def unpack_gige(data: np.ndarray, stride: int, bits: int, out: np.ndarray) -> None:
    """Mono10Packed and 12Packed: the high bytes of two pixels flank a byte with the low bits of each in a nibble."""
    low = (bits - 8) & 7
    mask = (1 << low) - 1
    for y in range(len(out)):
        row, pixels = data[y * stride :], out[y]
        for pair in range(len(pixels) // 2):
            pixels[2 * pair] = row[3 * pair] << low | row[3 * pair + 1] & mask
            pixels[2 * pair + 1] = row[3 * pair + 2] << low | row[3 * pair + 1] >> 4 & mask
