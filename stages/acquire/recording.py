"""The format of a recording, and its reader. docs/sources.md describes the format."""

import math
import mmap
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, cast

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.frames import Frame, Pause
from stripscan.stages.messages import RECIPE_REFUSED, CoilEnd, CoilStart, Gap, GapCause
from stripscan.stages.recipe import Recipe
from stripscan.stages.text import read_text

VERSION = 1
MANIFEST = "recording.json"
CHUNK_SUFFIX = ".rows"
MAGIC = b"\x89SSR"
HEAD = struct.Struct("<4sII")  # the magic, then the length and the CRC-32 of the JSON that follows
MAX_JSON_BYTES = 4096

Count = Annotated[int, Meta(ge=0, lt=2**48)]
Size = Annotated[int, Meta(ge=1, lt=2**31)]


class _Versioned(Struct):
    version: int


class Manifest(_Versioned):
    coil: str
    recipe: Recipe
    faults: list[str] = []


class Record(Struct, tag_field="kind"):
    row0: Count


class Rows(Record, tag="rows"):
    """The pixels follow."""

    shape: Annotated[tuple[Size, ...], Meta(min_length=2, max_length=3)]
    dtype: Literal["|u1", "<u2"]
    white: Annotated[int, Meta(ge=255, le=65535)] | None
    crc32: int


class Hole(Record, tag="gap"):
    rows: Count
    cause: GapCause
    detail: str
    estimated: bool


class Stop(Record, tag="line_stop"):
    pass


class End(Record, tag="end"):
    stopped: bool = False  # the run ended before the coil did


_DECODER = msgspec.json.Decoder(Rows | Hole | Stop | End)


def crc32(data: bytes | np.ndarray) -> int:
    """The CRC-32 of zlib, from libdeflate, which is many times faster."""
    from imagecodecs import deflate_crc32  # here, since the store imports this module only for `recorded_coil`

    return deflate_crc32(cast(bytes, data))


def frame_record(record: Record) -> bytes:
    """A record as it is stored, padded so that 16-bit pixels after it are aligned."""
    text = msgspec.json.encode(record)
    text += b" " * (len(text) % 2)
    return HEAD.pack(MAGIC, len(text), crc32(text)) + text


def is_recording(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or any(folder.glob(f"*{CHUNK_SUFFIX}"))


def recorded_coil(folder: Path | str) -> str:
    """The ID of the coil in a recording; empty if its manifest cannot be read."""
    try:
        return _read_manifest(Path(folder)).coil
    except UserError:
        return ""


def read_recording(
    folder: Path, coil: str | None, recipe: Recipe
) -> Iterator[CoilStart | CoilEnd | Frame | Gap | Pause | None]:
    """Yield what the camera gave. The recorded ID and recipe apply unless others are given."""
    manifest = _read_manifest(folder)
    faults = [fault for fault in manifest.faults if fault != RECIPE_REFUSED]  # another recipe mends that
    if recipe == Recipe():
        recipe, faults = manifest.recipe, manifest.faults
    recipe = replace(recipe, mm_per_row=recipe.mm_per_row or manifest.recipe.mm_per_row)
    yield CoilStart(coil=coil or manifest.coil, recipe=recipe, faults=faults)
    row = 0
    for path in sorted(folder.glob(f"*{CHUNK_SUFFIX}")):
        for record, pixels in _read_chunk(path):
            if record.row0 > row:
                yield _missing(record.row0 - row, f"rows of {folder} are damaged or were never written")
                row = record.row0
            # A restarted process may cover again some rows that its predecessor wrote.
            seen = row - record.row0
            if isinstance(record, Rows) and pixels is not None and seen < len(pixels):
                yield Frame(pixels[seen:], record.white)
                row = record.row0 + len(pixels)
            elif isinstance(record, Hole) and (seen < record.rows or seen == 0):
                rows, row = record.rows - seen, record.row0 + record.rows
                yield Gap(row0=0, rows=rows, cause=record.cause, detail=record.detail, estimated=record.estimated)
            elif isinstance(record, End):
                yield CoilEnd(stopped=record.stopped)
                return
            else:
                yield Pause() if isinstance(record, Stop) else None
    yield replace(_missing(1, f"{folder} ends before its coil did"), estimated=True)


def _missing(rows: int, what: str) -> Gap:
    detail = f"{what}; if it is a copy, copy it again, and else check the recording computer's disk and log"
    return Gap(row0=0, rows=rows, cause="damaged_input", detail=detail)


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not os.path.lexists(path):
        raise UserError(f"{path} is missing; copy the whole recording again")
    text = read_text(path)
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) != VERSION:
            raise UserError(f"{folder} is a recording of version {version}, not {VERSION}; use a newer stripscan")
        return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}); copy the whole recording again") from None


def _read_chunk(path: Path) -> Iterator[tuple[Record, np.ndarray | None]]:
    """Yield the sound records, with their pixels if those are sound too. The caller notices what is missing."""
    try:
        with path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):  # unreadable or empty
        return
    at = 0
    while (at := memory.find(MAGIC, at)) >= 0 and at + HEAD.size <= len(memory):
        _, length, checksum = HEAD.unpack_from(memory, at)
        text = memory[at + HEAD.size : at + HEAD.size + min(length, MAX_JSON_BYTES)]
        try:
            record = _DECODER.decode(text) if crc32(text) == checksum else None
        except (msgspec.DecodeError, UnicodeDecodeError):
            record = None
        if record is None:
            at += 1
            continue
        at += HEAD.size + length
        pixels = None
        if isinstance(record, Rows):
            size = math.prod(record.shape) * np.dtype(record.dtype).itemsize
            if at + size <= len(memory) and record.shape[2:] in ((), (3,)):
                data = np.frombuffer(memory, np.uint8, size, at)
                if crc32(data) == record.crc32:
                    pixels, at = data.view(record.dtype).reshape(record.shape), at + size
        yield record, pixels
