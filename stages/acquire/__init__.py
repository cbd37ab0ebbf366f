"""Acquire: a camera or a file, cut into fixed bands of rows."""

import os

MAX_IMAGE_VALUES = 2**31  # pixels × channels of an image that has to be decoded whole

# OpenCV reads its limits once, when it is imported, and its own refuse a strip of 4096 × 270,000.
os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MAX_IMAGE_VALUES))
os.environ.setdefault("OPENCV_IO_MAX_IMAGE_HEIGHT", str(MAX_IMAGE_VALUES))
