"""False and missed defects on generated coils, with the default config.

    python -m tests.benchmarks.trust [--seed N] [--coils N] [--narrow]

Each coil draws its width, texture, background, lighting and depth from its seed, and is run twice: clean, and with
defects. Every coil with defects has the hard cases of `hard_cases` among them. With
``--narrow`` the strip is 400 to 1,024 px wide, which has no room for those.
"""

import argparse
from collections import Counter
from dataclasses import dataclass, replace

import cv2
import numpy as np

from stripscan.stages.messages import TILE
from stripscan.tools.generate import KINDS, TEXTURES, Coil, Planted, match
from tests.stages.inspection import inspect


@dataclass(frozen=True)
class Compressed(Coil):
    """A coil that has been through JPEG, in blocks of 16 rows."""

    def render(self, row0, row1):
        first = row0 // 16 * 16
        _, data = cv2.imencode(".jpg", super().render(first, -(-row1 // 16) * 16), [cv2.IMWRITE_JPEG_QUALITY, 40])
        return cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)[row0 - first : row1 - first]


def draw_coil(seed, rows):
    random = np.random.default_rng(seed)
    compressed, bright = seed % 5 == 4, random.random() < 0.3
    return (Compressed if compressed else Coil)(
        width=int(random.choice([1300, 2048, 2048, 3001, 4096])),
        rows=rows,
        seed=seed,
        bits=8 if compressed else int(random.choice([8, 12])),
        texture=list(TEXTURES)[seed % len(TEXTURES)],
        roughness=float(random.choice([0.003, 0.015, 0.03, 0.03])),
        level=random.uniform(0.3, 0.55),
        background=random.uniform(0.9, 1.2) if bright else random.uniform(0.01, 0.12),
        margins=[(0.06, 0.08), (0.05, 0.05), (0.12, 0), (0, 0.04), (0, 0)][random.integers(5)],
        wander_px=random.uniform(5, 50),
        vignetting=random.uniform(0, 0.25 if bright else 0.45),
        drift=random.uniform(0, 0.15),
        column_pattern=random.uniform(0, 0.015),
    )


def narrowed(coil):
    """Slit strip in a wide picture, or for odd seeds a picture that narrow."""
    width = int(np.random.default_rng([coil.seed, 2]).choice([400, 512, 640, 800, 1024]))
    if coil.seed % 2:
        return replace(coil, width=width, wander_px=coil.wander_px * width / 2048)
    spare = 1 - width / 2048
    return replace(coil, width=2048, margins=(0.4 * spare, 0.6 * spare))


def hard_cases(coil):
    """The cases that simple methods get wrong, in a coil of at least 7,000 rows and 1,300 columns."""
    left, right = coil.edges(np.arange(coil.rows))
    first, last = int(left.max()), int(right.min())
    corner = (first + 500) // TILE * TILE
    return (
        Planted("pit", (1595, 1605), (corner - 5, corner + 5), -0.4),
        Planted("inclusion", (1970, 2030), (corner - 8, corner + 8), -0.14),
        Planted("patch", (2300, 2900), (first + 250, first + 850), -0.2),
        Planted("crease", (798, 803), (first + 100, last), -0.25),
        Planted("scratch", (950, 6950), (first + 150, first + 154), -0.25),
        Planted("scratch", (0, coil.rows), (first + 50, first + 54), 0.25),
        Planted("patch", (0, 500), (first + 300, first + 800), 0.2),
    )


def run_coil(seed, rows=10_000, report=print, narrow=False):
    clean = narrowed(draw_coil(seed, rows)) if narrow else draw_coil(seed, rows)
    hard = () if narrow else hard_cases(clean)
    marked = replace(clean, defects=hard).with_defects(rows * (800 if narrow else clean.width) // 600_000, KINDS)
    total = Counter()
    for name, coil in (("clean", clean), ("marked", marked)):
        result = inspect(coil)
        score = match(coil.defects, result.boxes)
        total[f"{name}_tiles"] += sum(band.tiles for band in result.findings)
        total[f"{name}_false"] += len(score.false)
        total["gaps"] += len(result.gaps)
        total["planted"] += len(coil.defects)
        total["once"] += len(score.once)
        total["hard"] += sum(defect in hard for defect in coil.defects)
        total["hard_once"] += sum(defect in hard for defect in score.once)
        for what in ("false", "missed", "repeated"):
            for item in getattr(score, what):
                report(f"seed {seed} {name} {what}: {item}")
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=30000)
    parser.add_argument("--coils", type=int, default=180)
    parser.add_argument("--narrow", action="store_true")
    args = parser.parse_args()
    n = Counter()
    for seed in range(args.seed, args.seed + args.coils):
        n.update(run_coil(seed, narrow=args.narrow))
    print(f"clean: {n['clean_false']} false defects in {n['clean_tiles']} tiles")
    print(f"marked: {n['marked_false']} false defects in {n['marked_tiles']} tiles; {n['gaps']} gaps in all")
    print(f"found exactly once: {n['once']} of {n['planted']} ({n['once'] / n['planted']:.2%})")
    print(f"of the hard cases: {n['hard_once']} of {n['hard']}")


if __name__ == "__main__":
    main()
