"""Inspect a camera or a file, and publish what is found. The exit status is 0 whether or not there are defects."""

import argparse
import logging

from stripscan.pipeline.errors import UserError
from stripscan.tools.config_file import FLAGS, add_config_arguments, config_from_arguments
from stripscan.tools.line import open_session
from stripscan.tools.service import reporting
from stripscan.tools.session import draining_on_signals
from stripscan.tools.terminal import closing_line, live_view

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="a video, image, folder of frames, .npy strip, recording, or genicam:[SERIAL]",
    )
    add_config_arguments(parser, *FLAGS)


def run(args: argparse.Namespace) -> int:
    config = config_from_arguments(args, {"source.path": args.source} if args.source else None)
    if not config.source.path and not config.lanes:
        raise UserError("there is nothing to inspect; give a SOURCE, or set source.path in the config")
    with open_session(config) as session, draining_on_signals(session.control):
        if session.outlet and config.output.bind.endswith((":*", ":0")):
            log.info("publishing on %s", session.outlet.endpoint)
        with live_view(session), reporting(session):
            for _ in session:
                pass
        session.close()  # while signals are still caught
    log.info("%s", closing_line(session))
    return 0
