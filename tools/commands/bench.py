"""Say what line this computer can keep up with, by running the real pipeline, store included, on generated strip."""

import argparse
import os
from pathlib import Path

from stripscan.pipeline.errors import UserError
from stripscan.pipeline.scratch import scratch_folder
from stripscan.stages.acquire.settings import SourceSettings
from stripscan.stages.config import Config
from stripscan.stages.messages import MAX_WIDTH, TILE
from stripscan.stages.publish.settings import OutputSettings, StoreSettings
from stripscan.tools.config_file import add_config_arguments, config_from_arguments
from stripscan.tools.endless import EndlessSession, looping_coil
from stripscan.tools.session import Session, draining_on_signals
from stripscan.tools.terminal import live_view

LIVE_SHARE = 0.7  # a camera cannot wait out a burst of defects or a busy moment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--width", type=int, metavar="PX", help="the sensor's width (the calibration's, or 4096)")
    parser.add_argument("--resolution", type=float, metavar="MM", help="row pitch (recipe.mm_per_row, or 0.25)")
    parser.add_argument("--speed", type=float, metavar="M/S", help="your line's speed, to get the headroom")
    parser.add_argument("--bits", type=int, default=8, choices=(8, 10, 12, 14, 16), help="bits per pixel (8)")
    parser.add_argument("--suspect", type=float, default=3, metavar="PERCENT", help="tiles with a defect (3)")
    parser.add_argument("--seconds", type=float, default=5, help="how long to measure (5)")
    add_config_arguments(parser, "--detector", "--model", "--no-screen", "--summary")


def run(args: argparse.Namespace) -> int:
    line = config_from_arguments(args)
    if line.lanes:
        raise UserError("bench measures one camera; leave out the lanes, and give --width as the sum of their widths")
    width = args.width if args.width is not None else len(line.calibration.flat) or 4096
    mm_per_row = args.resolution if args.resolution is not None else line.recipe.mm_per_row or 0.25
    if not TILE <= width <= MAX_WIDTH:
        raise UserError(f"--width must be from {TILE} to {MAX_WIDTH}")
    if not (
        mm_per_row > 0 and args.seconds > 0 and 0 <= args.suspect <= 100 and (args.speed is None or args.speed > 0)
    ):
        raise UserError("--resolution, --speed and --seconds must be above 0, and --suspect from 0 to 100")
    with scratch_folder() as folder:
        strip = looping_coil(width, args.suspect / 100, bits=args.bits).save(folder / "bench.npy")
        # Only what bears on speed is taken from the line's config: its camera, store and links are left alone.
        config = Config(
            source=SourceSettings(path=str(strip), duration_s=args.seconds),
            output=OutputSettings(bind=f"ipc://{folder}/events", summary=line.output.summary),
            store=StoreSettings(dir=str(folder / "store"), crops=line.store.crops, reserve_mb=0),
            screen=line.screen,
            detector=line.detector,
            recipe=line.recipe,
            runtime=line.runtime,
        )
        with EndlessSession(config) as session, draining_on_signals(session.control), live_view(session):
            for _ in session:
                pass
    if session.tally.totals()["rows_total"]:
        print("\n".join(_findings(session, width, mm_per_row, args.speed)))
    return 0


def _findings(session: Session, width: int, mm_per_row: float, speed_m_s: float | None) -> list[str]:
    summary, cores = session.summary(), len(os.sched_getaffinity(0))
    rate_hz = summary["rows_total"] / summary["seconds"]
    top_m_s = rate_hz * mm_per_row / 1000
    work_s = {name: stage["busy_s"] * stage["replicas"] for name, stage in summary["stages"].items()}
    load = {group: sum(work_s[node.name] for node in group.nodes) / group.replicas for group in session.control.groups}
    fullest = max(load, key=load.__getitem__)
    limit = max((node.name for node in fullest.nodes), key=work_s.__getitem__)
    cure = "it is serial, so it needs a faster core" if fullest.stateful else "more cores would raise it"
    lines = [
        f"{width} px wide, {summary['tiles_analysed'] / max(1, summary['tiles']):.1%} of tiles analysed by "
        f"{session.config.detector.name}, on {cores} cores of {_processor()}",
        f"Top rate:       {rate_hz:,.0f} rows/s, {rate_hz * width / 1e6:,.0f} Mpx/s, "
        f"{top_m_s:.1f} m/s at {mm_per_row:g} mm a row",
        f"Live line:      up to {LIVE_SHARE * top_m_s:.1f} m/s, which keeps {1 - LIVE_SHARE:.0%} in hand for bursts",
        f"Limiting stage: {limit}; {cure}",
        "Share of work:  " + ", ".join(f"{name} {s / sum(work_s.values()):.0%}" for name, s in work_s.items()),
    ]
    if speed_m_s:
        verdict = (
            "keeps up"
            if speed_m_s <= LIVE_SHARE * top_m_s
            else "is too close"
            if speed_m_s <= top_m_s
            else "is too slow"
        )
        lines.append(f"Headroom:       {top_m_s / speed_m_s - 1:+.0%} at {speed_m_s:g} m/s; this computer {verdict}")
    return lines


def _processor() -> str:
    names = (row.partition(":")[2] for row in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in row)
    return next(names, os.uname().machine).strip()
