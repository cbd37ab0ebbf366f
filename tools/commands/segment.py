"""Write, for each image, DIR/saliency/STEM.png (the detector's map) and DIR/mask/STEM.png (the verdict, which is
empty for clean steel)."""

import argparse
import logging
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.images import list_images, read_image
from stripscan.stages.config import Config
from stripscan.stages.detect.interface import Detector
from stripscan.stages.detect.registry import load_detector
from stripscan.tools.config_file import add_config_arguments, config_from_arguments
from stripscan.tools.pictures import figure_sheet, write_png
from stripscan.tools.segmentation import segment_image

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help="image files, or folders of them")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument("--sheet", action="store_true", help="also write DIR/sheet/STEM.png, each step side by side")
    add_config_arguments(parser, "--detector", "--model", "--no-screen")


def run(args: argparse.Namespace) -> int:
    config = config_from_arguments(args)
    paths = _list(args.images, args.out)
    detector = load_detector(config.detector)
    cv2.setNumThreads(1)  # on tiles, waking its threads costs more than they save
    problems, defective = [], 0
    for path in paths:
        try:
            defective += _segment(path, config, detector, args.out, args.sheet)
        except UserError as error:  # the other images are still worth having
            problems.append(str(error))
    if problems:
        for problem in problems[:-1]:
            log.error("%s", problem)
        raise UserError(problems[-1])
    log.info("%d of %d images have defects; see %s", defective, len(paths), args.out)
    return 0


def _list(given: list[Path], out: Path) -> list[Path]:
    paths = list(dict.fromkeys(found for path in given for found in (list_images(path) if path.is_dir() else [path])))
    if not paths:
        raise UserError(f"{given[0]} holds no images; check the path")
    stem, count = Counter(path.stem for path in paths).most_common(1)[0]
    if count > 1:
        first, second, *_ = (path for path in paths if path.stem == stem)
        raise UserError(f"{first} and {second} would both be written as {stem}.png; segment them into separate folders")
    written = {(out / kind).resolve() for kind in ("saliency", "mask", "sheet")}
    if inside := [path for path in paths if path.parent.resolve() in written]:
        raise UserError(f"{inside[0]} would be overwritten; choose another --out")
    return paths


def _segment(path: Path, config: Config, detector: Detector, out: Path, sheet: bool) -> bool:
    image = read_image(path)
    white = (1 << config.source.bits) - 1 if config.source.bits and image.dtype == np.uint16 else None
    result = segment_image(image, config, detector, white=white)
    name = f"{path.stem}.png"
    write_png(out / "saliency" / name, result.saliency)
    write_png(out / "mask" / name, result.mask.astype(np.uint8) * 255)
    if sheet:
        write_png(out / "sheet" / name, figure_sheet(image, result, detector))
    if result.gaps:
        causes = ", ".join(sorted({gap.cause for gap in result.gaps}))
        log.warning("%s: %d rows could not be inspected (%s)", path, sum(gap.rows for gap in result.gaps), causes)
    return bool(result.mask.any())
