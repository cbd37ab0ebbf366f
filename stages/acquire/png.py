"""A PNG without its metadata, which no pixel depends on.

Pillow refuses a large profile or text, by a limit that is global, and libpng complains of it on standard error, as it
does of damage. So neither is shown any.
"""

import io
import struct
import zlib
from typing import BinaryIO

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_BLOCK_BYTES = 1 << 20
_KEPT = (b"tRNS", b"acTL", b"fcTL", b"fdAT")  # transparency and animation, besides the critical chunks


def bare_png(file: BinaryIO, *, header_only: bool = False) -> bytes:
    """Raise ValueError if a chunk is cut short or fails its checksum, even one that is left out."""
    out = io.BytesIO()
    out.write(_exactly(file, len(SIGNATURE)))
    kind = b""
    while kind != b"IEND":
        length, kind = struct.unpack(">I4s", lead := _exactly(file, 8))
        if header_only and kind == b"IDAT":
            return out.getvalue() + lead
        keep = out.write if kind[:1].isupper() or kind in _KEPT else lambda _: 0
        keep(lead)
        crc = zlib.crc32(kind)
        for start in range(0, length, _BLOCK_BYTES):
            keep(block := _exactly(file, min(length - start, _BLOCK_BYTES)))
            crc = zlib.crc32(block, crc)
        keep(stated := _exactly(file, 4))
        if int.from_bytes(stated) != crc:
            raise ValueError("a chunk fails its checksum")
    return out.getvalue()


def _exactly(file: BinaryIO, count: int) -> bytes:
    if len(data := file.read(count)) < count:
        raise ValueError("it is cut short")
    return data
