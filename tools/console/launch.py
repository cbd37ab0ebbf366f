"""Starts the console beside a run. The run's process imports nothing else of the console."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from stripscan.pipeline.companion import START_S, Companion
from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.database import connect
from stripscan.stages.publish.settings import OutputSettings

log = logging.getLogger(__name__)


class Options(Struct):
    store: str
    address: str
    hosts: tuple[str, ...] = ()
    certificate: str | None = None
    keys: str | None = None


@contextmanager
def console_beside(store: Path, output: OutputSettings) -> Iterator[str]:
    """Yield its URL. It dies with this process, however that ends, and its own death does the run no harm."""
    assert output.console
    if not output.bind:
        raise UserError("the console needs the run's heartbeat; give --bind an endpoint")
    connect(store, create=True).close()
    options = Options(str(store), output.console, output.console_hosts, output.console_certificate, output.keys)
    with closing(Companion("stripscan.tools.console.server:beside_run")) as companion:
        url = None
        with suppress(EOFError, OSError):
            companion.send(msgspec.json.encode(options))
            url = companion.receive(START_S)
        if url is None:
            raise UserError("the console did not start; see the log above, or run without --console")
        log.info("the console is at %s", url.decode())
        yield url.decode()


def wait_for_interrupt(note: str) -> None:
    """Return on SIGINT or SIGTERM. The note is logged only once either would be caught."""
    caught: list[int] = []
    for stop in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop, lambda number, _: caught.append(number))
    log.info("%s; Ctrl-C ends it", note)
    while not caught:
        time.sleep(0.2)
