"""Write a coil's report: one printable HTML file, or CSV or JSON. It can compare two inspections of one recording."""

import argparse
import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from stripscan.pipeline.errors import UserError
from stripscan.tools.event_text import printable
from stripscan.tools.report.coil import CoilRecord
from stripscan.tools.report.compare import Comparison
from stripscan.tools.report.formats import FORMATS
from stripscan.tools.store.store import Inspection, Store, reading

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", type=Path, metavar="DIR", help="the folder that was given to --out")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--out", type=Path, action="append", metavar="FILE", help="a .html, .csv or .json; may repeat")
    what.add_argument("--list", action="store_true", help="list the inspections, newest first")
    parser.add_argument("--coil", metavar="ID", help="this coil's latest inspection, not the store's latest")
    parser.add_argument("--camera", metavar="NAME", help="this camera's; needed if several have the coil")
    parser.add_argument("--inspection", metavar="ID", help="exactly this one, as --list names it")
    parser.add_argument("--from-tail", action="store_true", help="draw the map from the tail, as after recoiling")
    parser.add_argument(
        "--compare",
        nargs="?",
        const="",
        metavar="OTHER",
        help="with another inspection's ID or another store; by default, with the coil's inspection before",
    )


def run(args: argparse.Namespace) -> int:
    for path in args.out or ():
        if _suffix(path) not in FORMATS or path.is_dir():
            raise UserError(f"{path} is not a report's name; give --out a file that ends in .html, .csv or .json")
    with ExitStack() as stack:
        store = stack.enter_context(reading(args.store))
        if args.list:
            for one in store.inspections(coil=args.coil, camera=args.camera):
                coil = CoilRecord(store, one)
                names = printable(one.camera), printable(one.coil)
                print(one.id, one.started, f"{coil.grade:6} {one.totals.defects:7} defects", *names, sep="  ")
            return 0
        inspection = store.inspection(args.inspection) if args.inspection else _chosen(store, args.coil, args.camera)
        coil, comparison = CoilRecord(store, inspection, args.from_tail), None
        if args.compare is not None:
            elsewhere = bool(args.compare) and Path(args.compare).is_dir() and not args.store.samefile(args.compare)
            there = stack.enter_context(reading(Path(args.compare))) if elsewhere else store
            comparison = Comparison(coil, CoilRecord(there, _other(there, coil, args.compare), args.from_tail))
        for path in args.out:
            _write(path, FORMATS[_suffix(path)][0](coil, comparison))
        names = printable(inspection.coil), printable(inspection.camera)
        log.info("coil %s, camera %s, %s: %s", *names, coil.grade, ", ".join(map(str, args.out)))
        if others := coil.others_not_passed:
            log.warning("other inspections of this coil did not pass (%d); the report names them", len(others))
    return 0


def _suffix(path: Path) -> str:
    return path.suffix[1:].lower()


def _chosen(store: Store, coil: str | None, camera: str | None) -> Inspection:
    """One camera's verdict is never taken for the coil's unless it is asked for."""
    latest = _latest(store, coil, camera)
    if camera is not None:
        return latest
    if coil is None:  # lanes that replay files name their coils after them, so a lane's may not be the line's
        running = (one for one in _of_each_camera(store, None) if not one.ended or one.ended >= latest.started)
        coil = next((line for line in running if latest.camera in store.lanes(line)), latest).coil
    found = _of_each_camera(store, coil)
    lanes = {lane for one in found for lane in store.lanes(one)}
    found = [one for one in found if one.camera not in lanes] or found
    if len(found) > 1:
        cameras = ", ".join(f"{one.camera!r} ({CoilRecord(store, one).grade})" for one in found)
        raise UserError(f"several cameras inspected coil {coil!r}: {cameras}; choose one with --camera")
    return found[0]


def _of_each_camera(store: Store, coil: str | None) -> list[Inspection]:
    return [one for camera in store.cameras() for one in store.inspections(coil=coil, camera=camera, limit=1)]


def _latest(store: Store, coil: str | None, camera: str | None) -> Inspection:
    for inspection in store.inspections(coil=coil, camera=camera, limit=1):
        return inspection
    if coil is None and camera is None:
        raise UserError(f"{store.folder} holds no coil yet; inspect one with `stripscan run SOURCE --out DIR`")
    wanted = " and ".join(f"{name} {value!r}" for name, value in (("coil", coil), ("camera", camera)) if value)
    raise UserError(f"{store.folder} has no inspection of {wanted}; `stripscan report DIR --list` names them")


def _other(there: Store, coil: CoilRecord, name: str) -> Inspection:
    this = coil.inspection
    if there is not coil.store:
        same = there.inspections(coil=this.coil, camera=this.camera, limit=1)
        if not same and len(there.inspections(limit=2)) > 1:
            raise UserError(f"{there.folder} has no coil {this.coil!r}; inspect it there under the same --coil")
        return same[0] if same else _latest(there, None, None)
    if name and not Path(name).is_dir():
        return there.inspection(name)
    for earlier in there.inspections(coil=this.coil, camera=this.camera, before=this.started, limit=1):
        return earlier
    raise UserError(f"coil {this.coil!r} has no earlier inspection; give --compare an inspection's ID or a store")


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    """A failure spares an older report."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".report.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
