"""GenICam pixel formats, written out bit by bit as a camera sends them."""

import re

import numpy as np


def parse(name):
    """Mono12p → ("Mono", 12, "p")."""
    layout, bits, packing = re.fullmatch(r"(\D+)(\d+)(\D*)", name).groups()
    return layout, int(bits), packing


def bayer_channels(layout, rows, width):
    """Which of R, G, B (0, 1, 2) each site sees. The name gives the first two sites of the first row."""
    cell = {"RG": ["RG", "GB"], "GR": ["GR", "BG"], "GB": ["GB", "RG"], "BG": ["BG", "GR"]}[layout[-2:]]
    return np.array([["RGB".index(cell[y % 2][x % 2]) for x in range(width)] for y in range(rows)])


def pack_rows(image, name, padding=0):
    """The bytes of each row, then ``padding`` bytes of rubbish."""
    layout, bits, packing = parse(name)
    rows, width = image.shape[:2]
    if layout == "Mono":
        samples = image
    elif layout.startswith("Bayer"):
        samples = np.take_along_axis(image, bayer_channels(layout, rows, width)[..., None], axis=2)[..., 0]
    else:
        planes = [image[..., 0] // 3 if letter == "a" else image[..., "RGB".index(letter)] for letter in layout]
        samples = np.dstack(planes).reshape(rows, -1)
    if packing == "p":
        stream = np.stack([(samples >> bit & 1).astype(np.uint8) for bit in range(bits)], axis=2)
        data = np.packbits(stream.reshape(rows, -1), axis=1, bitorder="little")
    elif packing == "Packed":
        high, low = np.divmod(samples, 2 ** (bits - 8))
        data = np.dstack([high[:, ::2], low[:, ::2] + 16 * low[:, 1::2], high[:, 1::2]]).reshape(rows, -1)
    else:
        data = np.ascontiguousarray(samples, "u1" if bits == 8 else "<u2").view(np.uint8)
    return np.hstack([data.astype(np.uint8), np.full((rows, padding), 0xA5, np.uint8)])
