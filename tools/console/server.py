"""Serves the console."""

import os
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import msgspec
import uvicorn

from stripscan.pipeline.companion import Channel
from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.database import connect
from stripscan.stages.publish.endpoints import bound_to, is_loopback, split_address
from stripscan.tools.background import in_background
from stripscan.tools.console.app import build_app
from stripscan.tools.console.guard import Guard
from stripscan.tools.console.launch import Options
from stripscan.tools.console.logins import Logins
from stripscan.tools.console.pulse import Pulses, own_keys

NICENESS = 15
MAKE_CERTIFICATE = (
    "openssl req -x509 -newkey rsa:2048 -nodes -days 825 -subj /CN=stripscan -addext subjectAltName=DNS:{name} "
    "-keyout console.pem -out console.pem"
)


@contextmanager
def serving(options: Options) -> Iterator[str]:
    """Serve from a thread, and yield the URL."""
    folder, (host, port) = Path(options.store), split_address(options.address)
    connect(folder).close()
    machine = socket.gethostname()
    if not is_loopback(host) and not options.certificate:
        raise UserError(
            f"on {host}, passwords would cross the network in the clear; serve on loopback behind an HTTPS proxy, or "
            f"run `{MAKE_CERTIFICATE.format(name=machine)}` and give that file as --certificate or "
            "output.console_certificate"
        )
    # A name of its own means that other computers reach it, if only through a proxy.
    logins = Logins(folder) if options.hosts or not is_loopback(host) else None
    if logins and not logins.read().users:
        raise UserError(
            f"other computers could reach the console, so it needs a login; run `stripscan console {folder} "
            "--add-user NAME`"
        )
    names = [*options.hosts, *(() if is_loopback(host) else (host, machine, f"{machine}.local"))]
    pulses = Pulses(folder)
    server = _server(Guard(build_app(folder, pulses), names, logins), options.certificate)
    with bound_to(host, port, "the console") as listener, in_background("pulses", pulses.listen):
        listener.listen()
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # inherited; else each answer waits for an ACK
        shown = machine if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        url = f"{'https' if options.certificate else 'http'}://{shown}:{listener.getsockname()[1]}/"
        thread = threading.Thread(target=server.run, args=([listener],), name="console", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(3)


def give_way() -> None:
    """Leave the processor to the pipeline. It holds for the threads that are started after it."""
    cv2.setNumThreads(1)
    os.nice(NICENESS)


def beside_run(channel: Channel) -> None:
    """The entry of the process that `launch` starts."""
    options = msgspec.json.decode(channel.receive() or b"", type=Options)
    if options.keys:
        own_keys(options.keys)
    give_way()
    with serving(options) as url:
        channel.send(url.encode())
        channel.receive()  # nothing more comes; this ends with the run's process


def _server(app: Guard, certificate: str | None) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
        ssl_certfile=certificate,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise UserError(f"cannot use {certificate} ({error}); give one PEM file with certificate and key") from error
    return uvicorn.Server(config)
