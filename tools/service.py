"""What a service manager hears of a run: readiness, status, the watchdog's pings, and changes of health in the log."""

import logging
import os
import socket
import threading
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

from stripscan.pipeline import logs
from stripscan.tools.background import in_background

if TYPE_CHECKING:
    from stripscan.tools.session import Session

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.1
PING_EVERY_S = 0.5


def notify(*assignments: str) -> None:
    """Send one sd_notify(3) datagram, if a service manager is listening."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            path = f"\0{address[1:]}" if address.startswith("@") else address
            manager.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, path)


def reporting(session: "Session") -> AbstractContextManager[None]:
    heard = os.environ.get("NOTIFY_SOCKET") or logs.structured()
    return in_background("service", partial(_watch, session)) if heard else nullcontext()


def _watch(session: "Session", done: threading.Event) -> None:
    told: tuple[list[str], str | None] = ["starting"], None
    ready, pinged_s = False, 0.0
    while not done.wait(LOOK_EVERY_S):
        faults, coil = session.faults, totals.coil if (totals := session.tally.coil) else None
        if not ready and session.control.started_s is not None:
            ready = True
            notify("READY=1")
        if (faults, coil) != told and coil is not None:
            told, health = (faults, coil), ", ".join(faults) or "healthy"
            fields = {"camera": session.config.camera.name, "coil": coil, "healthy": not faults, "faults": faults}
            log.log(logging.WARNING if faults else logging.INFO, "coil %r: %s", coil, health, extra={"fields": fields})
            notify(f"STATUS=coil {coil!r}: {health}")
        # A supervisor restarts its own stages, and a restart does not cure a gap. Only its own stall needs systemd.
        stuck = any(fault.partition("@")[0] == "stalled" for fault in faults)
        if ready and not stuck and time.monotonic() - pinged_s >= PING_EVERY_S:
            pinged_s = time.monotonic()
            notify("WATCHDOG=1")
    notify("STOPPING=1", "STATUS=stopping")
