"""A training data set from generated strip."""

from dataclasses import replace
from pathlib import Path

from PIL import Image

from stripscan.tools.generate import KINDS, Coil

_ROWS, _WIDTH = 1000, 1400
_CLEAN_EVERY = 4


def write_dataset(folder: str | Path, like: Coil | None = None, images: int = 24) -> Path:
    """Write pictures of strip with the surface of ``like``, a quarter of them clean, with masks and class names.

    They share no seed with that coil, so a model trained on them has not seen it.
    """
    folder, like = Path(folder), like or Coil()
    for part in "images", "masks":
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "classes.txt").write_text("\n".join(KINDS) + "\n")
    for index in range(images):
        coil = replace(like, width=min(like.width, _WIDTH), rows=_ROWS, seed=like.seed + 1000 + index, defects=())
        if index % _CLEAN_EVERY != _CLEAN_EVERY - 1:
            start = index % len(KINDS)
            coil = coil.with_defects(len(KINDS), KINDS[start:] + KINDS[:start]).with_defects(4, ("pit", "inclusion"))
        Image.fromarray(coil.render(0, _ROWS)).save(folder / "images" / f"{index}.png", compress_level=1)
        Image.fromarray(coil.mask(0, _ROWS)).save(folder / "masks" / f"{index}.png")
    return folder
