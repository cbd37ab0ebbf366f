"""A data set: a folder with images/, masks/ of the same stems and, optionally, classes.txt."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags
from PIL.JpegImagePlugin import JpegImageFile

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.images import list_images, read_image, white_of
from stripscan.stages.detect.example import Example
from stripscan.stages.messages import TILE
from stripscan.stages.text import as_text, read_text
from stripscan.tools.masks import PAINTED, read_mask

MAX_CLASSES, MAX_NAME = 254, 100
# For each EXIF orientation: whether the picture is shown mirrored, and then by how many quarter turns anticlockwise.
_SHOWN = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}


@dataclass(frozen=True)
class Entry:
    image: Path
    mask: Path
    size_px: int
    main_label: int  # the label that covers most; 0 for a clean image
    coloured: bool


@dataclass(frozen=True)
class Dataset:
    """Checked when opened; pictures are read again as they are needed, so its size is not bound by memory."""

    folder: Path
    entries: tuple[Entry, ...]
    class_names: tuple[str, ...]  # empty when the masks tell no classes apart

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Example]:
        return map(self.read, self.entries)

    def read(self, entry: Entry) -> Example:
        example = _read(entry.image, entry.mask, len(self.class_names))
        if len(self.class_names) < 2:
            np.minimum(example.labels, 1, out=example.labels)
        return example

    def part(self, entries: Sequence[Entry]) -> "Dataset":
        return replace(self, entries=tuple(entries))

    def defective(self) -> "Dataset":
        return self.part([entry for entry in self.entries if entry.main_label])

    @property
    def has_photographs(self) -> bool:
        """Whether some picture with a defect is in colour and larger than a tile."""
        return any(entry.coloured and entry.size_px > TILE**2 for entry in self.defective().entries)


def open_dataset(path: str | Path) -> Dataset:
    """Read every image and mask once, and name all that are at fault."""
    folder = Path(path)
    names = _class_names(folder / "classes.txt")
    entries, misfits, labels_of = [], [], {}
    for image, mask in _pairs(folder):
        example = _read(image, mask, len(names))
        if example.labels.shape != example.pixels.shape:
            misfits.append(f"{mask.name} is {_size(example.labels)} for an image of {_size(example.pixels)}")
        areas = np.bincount(example.labels[example.labels > 0], minlength=1)
        labels_of[mask] = set(np.flatnonzero(areas).tolist())
        entries.append(Entry(image, mask, example.pixels.size, int(areas.argmax()), example.colour is not None))
    if misfits:
        raise UserError(f"masks differ in size from their images: {_some(misfits)}; export them at the image's size")
    used = set().union(*labels_of.values())
    if names:
        known = set(range(1, len(names) + 1)) | ({PAINTED} if len(names) == 1 else set())
        if strays := [f"{mask.name} ({max(found - known)})" for mask, found in labels_of.items() if found - known]:
            raise UserError(
                f"classes.txt names the mask values 1 to {len(names)}, but others are in {_some(strays)}; "
                "save masks as class numbers or palette PNGs, and name every class, or remove classes.txt"
            )
    elif len(used) > 1 and PAINTED not in used:
        names = tuple(f"class {label}" for label in range(1, max(used) + 1))
    return Dataset(folder, tuple(entries), names)


def _pairs(folder: Path) -> list[tuple[Path, Path]]:
    if not ((folder / "images").is_dir() and (folder / "masks").is_dir()):
        inner = sorted(str(images.parent) for images in folder.glob("*/images"))
        cure = f"name one of {_some(inner)}" if inner else "check the path"
        raise UserError(f"{folder} is not a data set, which has the folders images and masks; {cure}")
    images, masks = list_images(folder / "images"), list_images(folder / "masks")
    if not images:
        raise UserError(f"{folder / 'images'} has no images; add PNG, JPEG, BMP or TIFF files")
    for paths in images, masks:
        if twins := [stem for stem, count in Counter(path.stem for path in paths).items() if count > 1]:
            raise UserError(f"{paths[0].parent} has several files called {_some(twins)}; keep one of each")
    mask_of = {mask.stem: mask for mask in masks}
    if missing := [image.name for image in images if image.stem not in mask_of]:
        raise UserError(
            f"{folder / 'masks'} has no mask for {_some(missing)}; "
            "give each image a mask of the same stem, all black if the image is clean"
        )
    return [(image, mask_of[image.stem]) for image in images]


def _class_names(path: Path) -> tuple[str, ...]:
    if not path.is_file():
        return ()
    names = tuple(" ".join(line.split()) for line in read_text(path).rstrip().splitlines())
    if len(names) > MAX_CLASSES:
        raise UserError(f"{path} has {len(names)} lines; name at most {MAX_CLASSES} classes")
    for number, name in enumerate(names, 1):
        # Skipping a blank line or a comment, or counting it, could each put every later name on the wrong class.
        if not (0 < len(name) <= MAX_NAME and name.isprintable()) or name.startswith(("#", "```")):
            raise UserError(
                f"{path}: line {number} is not a class name; give one name on each line, of 1 to {MAX_NAME} "
                "characters, and nothing else"
            )
    if len(set(names)) < len(names) or "unknown" in names:
        raise UserError(f'{path} repeats a name or uses "unknown", which the detector keeps for itself; rename it')
    if names[0].strip("_").lower() == "background":
        raise UserError(f"{path} starts with the background, but line 1 names mask value 1; remove that line")
    return names


def _read(image: Path, mask: Path, classes: int) -> Example:
    pixels = read_image(image)
    white, colour = white_of(pixels), None
    if pixels.ndim == 3:
        if (pixels != pixels[..., :1]).any():
            colour = cv2.convertScaleAbs(pixels, alpha=255 / white)
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    labels = _as_stored(read_mask(mask, classes), image, pixels.shape)
    return Example(as_text(image.stem), pixels, white, labels, colour)


def _as_stored(labels: np.ndarray, image: Path, shape: tuple[int, ...]) -> np.ndarray:
    """A mask is drawn on a photograph as it is shown, which its EXIF tag may have turned from how it is stored."""
    orientation = None
    if image.suffix.lower() in (".jpg", ".jpeg"):
        with suppress(OSError, SyntaxError), JpegImageFile(image) as opened:
            orientation = opened.getexif().get(ExifTags.Base.Orientation)
    mirrored, turns = _SHOWN.get(orientation or 1, (False, 0))
    turned = np.rot90(labels, -turns)
    return np.ascontiguousarray(turned[:, ::-1] if mirrored else turned) if turned.shape == shape else labels


def _size(picture: np.ndarray) -> str:
    return f"{picture.shape[1]}×{picture.shape[0]}"


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:8]) + (f" and {len(items) - 8} more" if len(items) > 8 else "")
