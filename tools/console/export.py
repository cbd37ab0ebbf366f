"""Reviewed defects as a data set for `stripscan train`."""

import csv
import io
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import cv2
import numpy as np

from stripscan.pipeline.errors import UserError
from stripscan.tools.dataset import MAX_CLASSES, MAX_NAME
from stripscan.tools.report.panels import split
from stripscan.tools.report.text import cell, file_stem
from stripscan.tools.store.notes import Notes, Review

UNNAMED = "defect"  # the class of a real defect that was given none
MAX_STEP = 2  # a picture that was shrunk further has lost the texture that a detector learns from
ABOUT = """Defects reviewed in the stripscan console. Export format 1.

The masks are model-labelled: each outline was drawn by the detector that raised the alarm. A review gave only the
verdict and the class. A picture marked as not a defect has an empty mask. Line k of classes.txt names mask value k,
and reviews.csv says where each picture came from.
"""


def class_name(text: str | None) -> str | None:
    """A name that a data set's classes.txt can hold."""
    if not (name := (text or "").strip()):
        return None
    if len(name) > MAX_NAME or not name.isprintable() or name.strip("_").lower() in ("unknown", "background"):
        raise UserError(f"a class is named in up to {MAX_NAME} printable characters, and not unknown or background")
    return name


@dataclass
class Export:
    notes: Notes
    images: int = 0
    left_out: int = 0  # reviews with no usable picture

    def to_folder(self, folder: Path) -> None:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UserError(f"{folder} is already in use; export to a new folder")
        existed = folder.exists()
        try:
            for name, content in self._files():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)  # half a data set would train without complaint
            if existed:
                folder.mkdir(exist_ok=True)
            raise

    def to_zip(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in self._files():
                archive.writestr(f"reviewed/{name}", content)

    def _files(self) -> Iterator[tuple[str, bytes]]:
        labels: dict[str, int] = {}
        origins = [("image", "coil", "verdict", "class", "user", "time")]
        for review in self.notes.reviews():
            pictures = list(self._pictures(review))
            self.left_out += not pictures
            name = (review.class_ or UNNAMED) if review.verdict == "real" else None
            for stem, grey, outline in pictures:
                label = labels.setdefault(name, len(labels) + 1) if name else 0
                if label > MAX_CLASSES:
                    raise UserError(f"the reviews use over {MAX_CLASSES} classes; merge some")
                yield f"images/{stem}.png", cv2.imencode(".png", grey)[1].tobytes()
                yield f"masks/{stem}.png", cv2.imencode(".png", outline * np.uint8(label))[1].tobytes()
                origins.append((stem, cell(review.coil), review.verdict, cell(name), cell(review.user), review.time))
                self.images += 1
        if not self.images:
            raise UserError("no reviewed defect has a usable picture; review some in the console first")
        table = io.StringIO()
        csv.writer(table).writerows(origins)
        yield "classes.txt", "".join(f"{name}\n" for name in labels or [UNNAMED]).encode()
        yield "reviews.csv", table.getvalue().encode("utf-8-sig")
        yield "README.txt", ABOUT.encode()

    def _pictures(self, review: Review) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        for index, picture in enumerate(self.notes.pictures(review.inspection, review.number), 1):
            if picture.step <= MAX_STEP and (planes := split(picture)) is not None:
                planes = cv2.resize(planes, None, fx=picture.step, fy=picture.step)
                yield f"{file_stem(review.inspection)}-{review.number}-{index}", planes[..., 0], planes[..., 2] > 127
