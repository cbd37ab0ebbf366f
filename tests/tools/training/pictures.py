"""Small generated data sets."""

import cv2
import numpy as np
from PIL import Image

from stripscan.tools.generate import Coil, Planted


def save(folder, pairs, classes=None):
    for part in "images", "masks":
        (folder / part).mkdir(parents=True)
    for index, (image, mask) in enumerate(pairs):
        Image.fromarray(image).save(folder / "images" / f"{index}.png", compress_level=0)
        Image.fromarray(mask).save(folder / "masks" / f"{index}.png")
    if classes:
        (folder / "classes.txt").write_text("\n".join(classes))
    return folder


def sheet(seed, *defects, rows=260, width=300):
    coil = Coil(width, rows, seed, margins=(0, 0), vignetting=0.05, defects=defects)
    return coil.render(0, rows), coil.mask(0, rows)


def sheets(count):
    """In turn: a pit, an inclusion, and clean strip."""
    for seed in range(count):
        at = 30 + 11 * seed
        pit, inclusion = (
            Planted("pit", (at, at + 12), (90, 102), -0.5),
            Planted("inclusion", (60, 130), (at, at + 14), -0.3),
        )
        yield sheet(seed, *[(pit,), (inclusion,), ()][seed % 3])


def painted_plate(seed, shape=(750, 1000)):
    """Unevenly lit paint with rough rust about as bright as the paint, and a smooth grey sticker that is no defect."""
    random = np.random.default_rng(seed)
    mask = np.zeros(shape, np.uint8)
    for _ in range(3):
        centre, axes = random.integers(100, shape[::-1]).tolist(), random.integers(25, 140, 2).tolist()
        cv2.ellipse(mask, centre, axes, random.uniform(0, 180), 0, 360, 255, -1)
    picture = np.full((*shape, 3), [(70, 105, 150), (70, 120, 90)][seed % 2], np.float32)
    picture[40:140, 60:220] = 170
    grain = cv2.GaussianBlur(random.standard_normal(shape, np.float32), (0, 0), 1.5)[..., None]
    picture = np.where(mask[..., None], np.float32([150, 85, 50]) * (1 + 0.8 * grain), picture * (1 + 0.05 * grain))
    return (picture * np.linspace(0.7, 1.2, shape[1])[:, None]).clip(0, 255).astype(np.uint8), mask
