"""Serve the operator's console for a store. It follows any run that writes to the store, and outlasts them."""

import argparse
import getpass
import logging
import sys
from pathlib import Path

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.database import connect
from stripscan.stages.publish.settings import DEFAULT_CONSOLE
from stripscan.tools.console.export import Export
from stripscan.tools.console.launch import Options, wait_for_interrupt
from stripscan.tools.console.logins import Logins
from stripscan.tools.console.server import give_way, serving
from stripscan.tools.store.notes import notes_of

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", type=Path, metavar="DIR", help="the folder that was given to --out")
    parser.add_argument(
        "--listen",
        "--port",
        default=DEFAULT_CONSOLE,
        metavar="[HOST:]PORT",
        help=f"where to serve ({DEFAULT_CONSOLE}); anywhere but loopback needs a login and a certificate",
    )
    parser.add_argument(
        "--allow-host", action="append", default=[], metavar="NAME", help="another name it goes by; needs a login"
    )
    parser.add_argument("--certificate", metavar="FILE", help="serve HTTPS, with this PEM certificate and key")
    instead = parser.add_argument_group("instead of serving").add_mutually_exclusive_group()
    instead.add_argument("--add-user", metavar="NAME", help="add a login, or change its password")
    instead.add_argument("--remove-user", metavar="NAME", help="remove a login")
    instead.add_argument("--export", type=Path, metavar="FOLDER", help="write the reviews as a data set to train on")


def run(args: argparse.Namespace) -> int:
    connect(args.store, create=args.add_user is not None).close()
    if args.add_user is not None:
        Logins(args.store).add(args.add_user, _password())
    elif args.remove_user is not None:
        Logins(args.store).remove(args.remove_user)
    elif args.export:
        with notes_of(args.store) as notes:
            export = Export(notes)
            export.to_folder(args.export)
        log.info("%d pictures are in %s; %d reviews had none to use", export.images, args.export, export.left_out)
    else:
        give_way()
        with serving(Options(str(args.store), args.listen, tuple(args.allow_host), args.certificate)) as url:
            wait_for_interrupt(f"the console is at {url}")
    return 0


def _password() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    if (password := getpass.getpass()) != getpass.getpass("Again: "):
        raise UserError("the two passwords differ; try again")
    return password
