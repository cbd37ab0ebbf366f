"""The last stretch of strip, made small."""

from collections import deque

import cv2
import numpy as np
from msgspec import Struct

ACROSS_PX, ALONG_PX = 420, 1500  # the size that a picture is kept to


class Still(Struct):
    """A JPEG that lies on its side: rows of the coil run to the right. One pixel stands for step × step."""

    row0: int
    row1: int
    width: int
    step: int
    jpeg: bytes


class Film:
    def __init__(self, width: int) -> None:
        self.width, self.step = width, -(-width // ACROSS_PX)
        self.capacity_rows = ALONG_PX * self.step
        self.parts: deque[tuple[int, np.ndarray]] = deque()  # each with its first row, counted in steps

    def add(self, row0: int, pixels: np.ndarray, white: int) -> None:
        """Rows are skipped, which is cheap, and columns averaged, which keeps scratches in view."""
        step = self.step
        rows = pixels[-row0 % step :: step, : self.width // step * step]
        if not len(rows):
            return
        small = cv2.resize(rows, (self.width // step, len(rows)), interpolation=cv2.INTER_AREA)
        first = -(-row0 // step)
        self.parts.append((first, cv2.convertScaleAbs(small, alpha=255 / white)))
        while self.parts[0][0] + len(self.parts[0][1]) <= first + len(rows) - ALONG_PX:
            self.parts.popleft()


def develop(parts: list[tuple[int, np.ndarray]], width: int, step: int) -> Still:
    """Rows that are in no part stay black."""
    first, last = parts[0][0], parts[-1][0] + len(parts[-1][1])
    picture = np.zeros((last - first, width // step), np.uint8)
    for start, part in parts:
        picture[start - first : start - first + len(part)] = part
    _, jpeg = cv2.imencode(".jpg", cv2.transpose(picture), [cv2.IMWRITE_JPEG_QUALITY, 80])
    return Still(first * step, last * step, width, step, jpeg.tobytes())
