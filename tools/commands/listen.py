"""Print a pipeline's events, in order and each once, catching up on any that were missed."""

import argparse
import json
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.client import Client
from stripscan.stages.publish.settings import DEFAULT_ENDPOINT
from stripscan.tools.event_text import describe

log = logging.getLogger(__name__)
SILENCE_S = 3


class Cursor(msgspec.Struct):
    version: int = 1
    stream: str | None = None
    seq: int | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("endpoint", nargs="?", default=DEFAULT_ENDPOINT, metavar="ENDPOINT")
    parser.add_argument("--json", action="store_true", help="print JSON Lines even on a terminal")
    parser.add_argument("--after", type=int, metavar="SEQ", help="start after this event, not at the latest coil")
    parser.add_argument("--cursor", type=Path, metavar="FILE", help="keep the place here, and resume from it")
    parser.add_argument("--once", action="store_true", help="exit at the first coil's end")
    parser.add_argument("--keys", metavar="DIR", help="a client's folder from `stripscan keys`")


def run(args: argparse.Namespace) -> int:
    cursor = Cursor(seq=args.after)
    if args.cursor and args.cursor.exists():
        try:
            cursor = msgspec.json.decode(args.cursor.read_bytes(), type=Cursor)
        except msgspec.DecodeError as error:
            raise UserError(f"{args.cursor} is not a cursor file; name another, or delete it") from error
    as_json = args.json or not sys.stdout.isatty()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        Client(args.endpoint, seq=cursor.seq, stream=cursor.stream, keys=args.keys) as client,
    ):
        health = None
        while True:
            for event in client.events(heartbeats=True, timeout_s=SILENCE_S):
                if event["type"] == "heartbeat":
                    if health != (health := describe(event)):
                        log.info("%s", health)
                    continue
                with _uninterrupted():  # or a restart would repeat the event
                    print(json.dumps(event) if as_json else f"{event['time']}  {describe(event)}", flush=True)
                    if args.cursor:
                        draft = args.cursor.with_name(f"{args.cursor.name}.new")
                        draft.write_bytes(msgspec.json.encode(Cursor(stream=client.stream, seq=client.seq)))
                        draft.replace(args.cursor)
                if args.once and event["type"] == "coil_end":
                    return 0
            # Silence is not good news.
            if health != (health := f"no heartbeat from {args.endpoint}; waiting"):
                log.warning("%s", health)
    return 0


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off SIGINT and SIGTERM. A signal mask would not do, as a library's thread could take the signal."""
    caught: list[int] = []
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: caught.append(number))
    yield
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    if caught:
        raise KeyboardInterrupt
