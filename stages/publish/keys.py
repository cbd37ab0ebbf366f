"""CURVE keys. A folder holds ``server.key_secret`` and ``server.key``, and each admitted client's public key in
``clients/``. A client's own folder holds ``client.key_secret`` and a copy of ``server.key``."""

import os
import re
import shutil
from pathlib import Path

import zmq
import zmq.auth
from zmq.auth.thread import ThreadAuthenticator

from stripscan.pipeline.errors import UserError


def add_client(folder: Path, name: str) -> Path:
    """Admit a new client, making the server's keys first if need be. Return the folder to give to that client."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise UserError(f"{name!r} cannot name a client; use letters, digits, dots and dashes")
    own = folder / f"for-{name}"
    if own.exists() or (folder / "clients" / f"{name}.key").exists():
        raise UserError(f"{folder} already has a client named {name}; choose another name with --client")
    umask = os.umask(0o077)
    try:
        (folder / "clients").mkdir(parents=True, exist_ok=True)
        if not (folder / "server.key_secret").exists():
            zmq.auth.create_certificates(folder, "server")
        own.mkdir()
        public, _ = zmq.auth.create_certificates(own, "client")
        shutil.move(public, folder / "clients" / f"{name}.key")
        shutil.copy(folder / "server.key", own)
    finally:
        os.umask(umask)
    return own


def guard(context: "zmq.Context[zmq.Socket[bytes]]", folder: Path) -> ThreadAuthenticator:
    """Admit only the folder's clients to the context's sockets, once `secure_server` is applied to them."""
    if not any((folder / "clients").glob("*.key")):
        raise UserError(f"{folder} admits no client; make keys with `stripscan keys {folder}`")
    authenticator = ThreadAuthenticator(context)
    authenticator.start()
    authenticator.configure_curve(location=folder / "clients")
    return authenticator


def secure_server(socket: "zmq.Socket[bytes]", folder: Path) -> None:
    socket.curve_publickey, socket.curve_secretkey = _load(folder / "server.key_secret")
    socket.curve_server = True


def secure_client(socket: "zmq.Socket[bytes]", folder: Path) -> None:
    socket.curve_publickey, socket.curve_secretkey = _load(folder / "client.key_secret")
    socket.curve_serverkey = _load(folder / "server.key")[0]


def _load(path: Path) -> tuple[bytes, bytes]:
    try:
        public, secret = zmq.auth.load_certificate(path)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the key {path}; make keys with `stripscan keys`") from error
    return public, secret or b""
