"""The pixel formats, decoded from raw buffers: harvesters keeps row padding and gets some packed formats wrong."""

from typing import Literal, NamedTuple

import cv2
import numpy as np

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.frames import Frame


class PixelFormat(NamedTuple):
    bits: int
    packing: Literal["", "p", "Packed"] = ""
    channels: int = 1
    to_rgb: int | None = None  # OpenCV's conversion


# OpenCV's two-letter Bayer codes name other patterns than GenICam's do; the four-letter ones agree.
_SENSORS = {
    "Mono": None,
    "BayerRG": cv2.COLOR_BayerRGGB2RGB,
    "BayerGR": cv2.COLOR_BayerGRBG2RGB,
    "BayerGB": cv2.COLOR_BayerGBRG2RGB,
    "BayerBG": cv2.COLOR_BayerBGGR2RGB,
}
_DEPTHS = [PixelFormat(bits) for bits in (8, 10, 12, 14, 16)]
_DEPTHS += [PixelFormat(bits, "p") for bits in (10, 12, 14)] + [PixelFormat(bits, "Packed") for bits in (10, 12)]
_COLOURS = {"RGB": None, "BGR": cv2.COLOR_BGR2RGB, "RGBa": cv2.COLOR_RGBA2RGB, "BGRa": cv2.COLOR_BGRA2RGB}

FORMATS = {
    f"{sensor}{depth.bits}{depth.packing}": depth._replace(to_rgb=code)
    for sensor, code in _SENSORS.items()
    for depth in _DEPTHS
    if sensor == "Mono" or depth.bits != 14
} | {
    f"{order}{bits}": PixelFormat(bits, "", len(order), code)
    for order, code in _COLOURS.items()
    for bits in (8, 10, 12, 16)
}


class Decoder:
    """Copies frames of one format and width out of the driver's buffers."""

    def __init__(self, name: str, width: int) -> None:
        if name not in FORMATS:
            raise UserError(f"the pixel format {name} is not supported; set PixelFormat to Mono8 in camera.features")
        self._format = form = FORMATS[name]
        self._width = width
        self._bayer = name.startswith("Bayer")
        if (form.packing and width % 4) or (self._bayer and width % 2):
            raise UserError(f"{name} at a width of {width} is not supported; set Width to a multiple of 4")
        stored_bits = {"": 8 if form.bits == 8 else 16, "p": form.bits, "Packed": 12}[form.packing]
        self.row_bytes = width * form.channels * stored_bits // 8
        if form.packing:
            from stripscan.stages.acquire.camera import unpack  # compiles

            self._unpack = unpack.unpack_lsb if form.packing == "p" else unpack.unpack_gige

    def decode(self, data: np.ndarray, rows: int, padding: int) -> Frame | None:
        """Decode ``rows`` rows, each followed by ``padding`` bytes; None if the bytes do not hold them."""
        form, stride = self._format, self.row_bytes + padding
        if rows < 1 or padding < 0 or len(data) < rows * stride - padding:
            return None
        pixels: np.ndarray
        if form.packing:
            pixels = np.empty((rows, self._width), np.uint16)
            self._unpack(data, stride, form.bits, pixels)
        else:
            pixels = np.ndarray((rows, self.row_bytes), np.uint8, data, strides=(stride, 1)).copy()
            pixels = pixels.view(np.uint8 if form.bits == 8 else np.uint16)
        if form.channels > 1:
            pixels = pixels.reshape(rows, self._width, form.channels)
        if form.to_rgb is not None:
            pixels = _demosaic(pixels, form.to_rgb) if self._bayer else cv2.cvtColor(pixels, form.to_rgb)
        return Frame(pixels, 2**form.bits - 1)


def _demosaic(mosaic: np.ndarray, code: int) -> np.ndarray:
    """Interpolate within each pair of rows, the two lines of the sensor, so that frame borders leave no seam."""
    rows, width = mosaic.shape
    first = np.arange(0, rows, 2)
    second = np.where(first + 1 < rows, first + 1, np.maximum(first - 1, 0))
    # Each pair is laid out twice. In the middle of the four rows, both lines have only each other as neighbours.
    doubled = mosaic[np.stack([first, second, first, second], axis=1).ravel()]
    rgb: np.ndarray = cv2.cvtColor(cv2.copyMakeBorder(doubled, 0, 0, 2, 2, cv2.BORDER_REFLECT_101), code)
    return rgb.reshape(-1, 4, width + 4, 3)[:, 2:0:-1, 2:-2].reshape(-1, width, 3)[:rows]
