"""Learn a line's flat field, noise and thresholds from clean strip. FILE is a config for --config."""

import argparse
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import tomli_w

from stripscan.pipeline.errors import RestartRequest, UserError
from stripscan.stages.config import Config
from stripscan.stages.messages import TILE, Band, Gap
from stripscan.stages.text import read_text
from stripscan.tools.config_file import add_config_arguments, config_from_arguments

if TYPE_CHECKING:
    from stripscan.tools.calibration import Result

_HEADER = "# Written by `stripscan calibrate`. Use it with --config. Calibrate again after changing the optics.\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="clean strip: anything that `run` takes")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the TOML file to write")
    parser.add_argument(
        "--false-alarms", type=float, default=1.0, metavar="N", help="false alarms wanted in a million tiles (1)"
    )
    parser.add_argument("--rows", type=int, default=100_000, metavar="N", help="read at most this many rows (100000)")
    add_config_arguments(parser, "--cti")


def run(args: argparse.Namespace) -> int:
    if not 1e-6 <= args.false_alarms <= 1e5:
        raise UserError(f"--false-alarms is {args.false_alarms:g}; give a number from 0.000001 to 100000")
    if args.rows < TILE:
        raise UserError(f"--rows is {args.rows}; give at least {TILE}")
    if args.out.is_dir() or not args.out.parent.is_dir():
        raise UserError(f"cannot write {args.out}; name a file in a folder that exists")
    if args.out.exists() and args.out.stat().st_size and not _is_calibration(args.out):
        raise UserError(f"{args.out} exists and is not a calibration; choose another name, or delete it")
    config = config_from_arguments(args, {"source.path": args.source})

    from stripscan.tools.calibration import calibrate  # compiles kernels, which --help should not wait for

    result = calibrate(lambda: _bands(config, args.rows), config.track, args.false_alarms / 1e6)
    report = _report(result, args.false_alarms, config)
    comments = "".join(f"# {line}\n" for line in report)
    partial = args.out.with_name(f".{args.out.name}.partial")
    table = {"calibration": msgspec.to_builtins(result.calibration)}
    partial.write_text(f"{_HEADER}{comments}\n{tomli_w.dumps(table)}", encoding="utf-8")
    partial.replace(args.out)
    print(*report, f"Wrote {args.out}; use it with --config {args.out}", sep="\n")
    return 0


def _is_calibration(path: Path) -> bool:
    try:
        return read_text(path).startswith(_HEADER.rstrip())
    except UserError:
        return False


def _bands(config: Config, rows: int) -> Iterator[Band]:
    from stripscan.stages.acquire.stage import Acquire

    with closing(Acquire(config)) as source:
        while rows > 0:
            try:
                message = source.read()
            except StopIteration:
                return
            except RestartRequest as error:
                raise UserError(f"the camera was lost ({error}); check it, and calibrate again") from error
            if isinstance(message, Gap) and message.cause == "camera_offline":
                raise UserError("the camera went offline; check it, and calibrate again")
            if isinstance(message, Band):
                rows -= message.rows
                yield message


def _report(result: "Result", wanted: float, config: Config) -> list[str]:
    from stripscan.stages.tile.thresholds import QUOTED, WINDOWS

    calibration, window, recipe = result.calibration, WINDOWS[QUOTED], config.recipe
    supported = 3e6 / result.clean_tiles  # the rule of three
    lines = [
        f"Learnt from {result.clean_tiles:,} clean tiles; {result.defect_tiles:,} with a defect were set aside.",
        f"In {window.rows}x{window.cols} px the noise is {calibration.noise[QUOTED]:.1%}, "
        f"and the smallest detectable contrast {calibration.thresholds[QUOTED]:.1%}.",
        f"Wanted false-alarm rate: {wanted:g} in a million tiles.",
    ]
    if recipe.mm_per_row:
        tiles_per_km = len(calibration.flat) / TILE * 1e6 / (TILE * recipe.mm_per_row)
        lines[-1] += f" That is {wanted / 1e6 * tiles_per_km:.2g} a kilometre."
    if supported <= wanted:
        lines.append("The sample is large enough to support that rate.")
    else:
        lines.append(
            f"The sample supports only {supported:,.0f} in a million (95% confidence). The rest is extrapolated; "
            f"showing the wanted rate takes {3e6 / wanted:,.0f} clean tiles."
        )
    if result.lines:
        places = ", ".join(f"{start}-{stop - 1}" for start, stop in result.lines[:10])
        more = f" and {len(result.lines) - 10} more" if len(result.lines) > 10 else ""
        lines.append(f"Persistent lines at columns {places}{more} no longer alarm. Check that none is a scratch.")
    return lines
