"""Spare a coil's records, crops and recordings from retention. With no coil, list those that are spared."""

import argparse
from contextlib import closing
from pathlib import Path

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.database import connect
from stripscan.tools.event_text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", type=Path, metavar="DIR")
    parser.add_argument("coils", nargs="*", metavar="COIL")
    parser.add_argument("--undo", action="store_true", help="stop protecting them")


def run(args: argparse.Namespace) -> int:
    with closing(connect(args.store)) as db:
        for coil in args.coils:
            if args.undo:
                db.execute("DELETE FROM protected WHERE coil = ?", (coil,))
            elif db.execute("SELECT 1 FROM coils WHERE coil = ?", (coil,)).fetchone():
                db.execute("INSERT OR IGNORE INTO protected VALUES (?)", (coil,))
            else:
                raise UserError(f"{args.store} has no coil {coil!r}; check its ID")
        for (coil,) in db.execute("SELECT coil FROM protected ORDER BY coil"):
            print(printable(coil))
    return 0
