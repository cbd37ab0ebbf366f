"""The model file of a trained detector: two lines of text, then the weights.

    stripscan-model VERSION SHA256      the digest covers everything after this line
    {"detector": ...}                   the Description, as JSON
    ...                                 ONNX for `net`, JSON for `sun`

Nothing in it is pickled or run as Python.
"""

import hashlib
import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from stripscan.pipeline.errors import UserError

VERSION = 1
MAX_BYTES = 16 << 20  # thirty times a real model
_FIRST_LINE = re.compile(rb"stripscan-model (\d{1,6}) ([0-9a-f]{64})\n")
_CURE = "make one with `stripscan train`"

TrainedName = Literal["sun", "net"]


class Provenance(Struct, frozen=True, kw_only=True):
    """Where a model came from."""

    stripscan: str = ""  # the version that trained it
    created: str = ""  # UTC
    dataset: str = ""  # the folder's name
    dataset_sha256: str = ""  # of its images and masks
    images: int = 0
    clean_images: int = 0
    seed: int = 0
    steps: int | None = None
    held_out: tuple[str, ...] = ()  # the images it was not fitted to
    scores: dict[str, float | None] = {}  # on those images


class Description(Struct, frozen=True, kw_only=True):
    """Everything about a model but its weights."""

    detector: TrainedName
    class_names: Annotated[tuple[Annotated[str, Meta(min_length=1, max_length=100)], ...], Meta(max_length=254)] = ()
    threshold: Annotated[int, Meta(ge=0, le=255)] = 0  # the least strength of a mark that is a defect
    screen_factor: Annotated[float, Meta(ge=0, le=1)] = 0
    provenance: Provenance = Provenance()


class Model(Struct, frozen=True):
    description: Description
    weights: bytes

    def changed(self, **fields: object) -> "Model":
        """The same weights, with these fields of the description replaced."""
        return Model(msgspec.structs.replace(self.description, **fields), self.weights)


def encode_model(model: Model) -> bytes:
    body = msgspec.json.encode(model.description) + b"\n" + model.weights
    return f"stripscan-model {VERSION} {hashlib.sha256(body).hexdigest()}\n".encode() + body


def read_model(path: str | Path) -> Model:
    """Read and check a model file, once per process for as long as the file is unchanged."""
    path = Path(path)
    try:
        status = path.stat()
        if not path.is_file() or status.st_size > MAX_BYTES:
            raise UserError(f"{path} is not a model, which is one file of at most {MAX_BYTES >> 20} MB; {_CURE}")
        return _read(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError as error:
        raise UserError(f"cannot read the model {path}: {error.strerror}; check the path, or {_CURE}") from None


@lru_cache(maxsize=4)
def _read(path: Path, _edition: tuple[int, ...]) -> Model:
    data = path.read_bytes()
    first = _FIRST_LINE.match(data)
    if not first:
        raise UserError(f"{path} is not a stripscan model; {_CURE}")
    if int(first[1]) != VERSION:
        raise UserError(f"{path} is in model format {int(first[1])}, not {VERSION}; upgrade stripscan or train again")
    body = data[first.end() :]
    if hashlib.sha256(body).hexdigest().encode() != first[2]:
        raise UserError(f"the model {path} is damaged or cut short; copy it again, or {_CURE}")
    description, _, weights = body.partition(b"\n")
    try:
        return Model(msgspec.json.decode(description, type=Description), weights)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UserError(f"the model {path} has a bad description ({error}); {_CURE}") from None


def detector_of(path: str | Path) -> str:
    """The name of the detector that this model is for."""
    return read_model(path).description.detector


def model_for(detector: str, path: str | None) -> Model:
    """The model at ``path``, which must be one for this detector."""
    if path is None:
        raise UserError(
            f"the {detector} detector needs a model; make one with "
            f"`stripscan train DATASET --detector {detector} --out FILE` and pass --model FILE"
        )
    model = read_model(path)
    if (actual := model.description.detector) != detector:
        raise UserError(f"{path} is a model for {actual}, not {detector}; use --detector {actual}, or leave it out")
    return model
