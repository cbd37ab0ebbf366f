"""Defects found and false alarms on real frames, each run as its own strip with the default config.

    python -m tests.benchmarks.real_strip DATA

DATA holds gc10/ (images/ and boxes.csv) and severstal/ (images/ and masks/). A labelled box is found if a defect's box
touches it. A tile is far if it lies more than 20 px from every labelled box.
"""

import argparse
import csv
from collections import Counter
from pathlib import Path

import cv2

from stripscan.stages.messages import TILE
from tests.stages.inspection import inspect


def touches(one, other, slack=0):
    return all(a[0] < b[1] + slack and b[0] < a[1] + slack for a, b in zip(one, other, strict=True))


def gc10(folder):
    with (folder / "boxes.csv").open() as file:
        labels = list(csv.DictReader(file))
    for path in sorted((folder / "images").iterdir()):
        rows = [row for row in labels if row["image"] == path.stem]
        yield path, [((int(r["row0"]), int(r["row1"])), (int(r["col0"]), int(r["col1"]))) for r in rows]


def severstal(folder):
    for path in sorted((folder / "images").iterdir()):
        mask = cv2.imread(str(folder / "masks" / f"{path.stem}.png"), cv2.IMREAD_GRAYSCALE)
        stats = cv2.connectedComponentsWithStats((mask > 0).view("u1"))[2][1:]
        yield path, [((y, y + height), (x, x + width)) for x, y, width, height, _ in stats]


def score_frame(picture, labelled, result):
    height, width = picture.shape
    tiles = [
        ((row, min(row + TILE, height)), (col, min(col + TILE, width)))
        for row in range(0, height, TILE)
        for col in range(0, width, TILE)
    ]
    far = [tile for tile in tiles if not any(touches(tile, box, 20) for box in labelled)]
    return Counter(
        boxes=len(labelled),
        found=sum(any(touches(box, found) for found in result.boxes) for box in labelled),
        far=len(far),
        touched=sum(any(touches(tile, found) for found in result.boxes) for tile in far),
        rows=height,
        gap_rows=sum(stop - start for start, stop, _ in result.gaps),
    )


def score(frames):
    total = Counter()
    for path, labelled in frames:
        picture = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        total.update(score_frame(picture, labelled, inspect(picture)))
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    for frames in (gc10, severstal):
        n = score(frames(data / frames.__name__))
        print(
            f"{frames.__name__}: {n['found']} of {n['boxes']} boxes found ({n['found'] / n['boxes']:.0%}); "
            f"{n['touched']} of {n['far']} far tiles touched ({n['touched'] / n['far']:.1%}); "
            f"{n['gap_rows']} of {n['rows']} rows in gaps"
        )


if __name__ == "__main__":
    main()
