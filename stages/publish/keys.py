"""CURVE keys. A folder holds ``server.key_secret`` and ``server.key``, and each admitted client's public key in
``clients/``. A client's own folder holds ``client.key_secret`` and a copy of ``server.key``."""

import os
import re
import shutil
import struct
from contextlib import suppress
from pathlib import Path

import zmq
import zmq.auth
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils import z85

from stripscan.pipeline.errors import UserError
from stripscan.stages.text import read_text

_CURE = "copy it again, or make keys with `stripscan keys`"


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
    admitted = [_key(path, "public") for path in (folder / "clients").glob("[!.]*.key")]
    if not admitted:
        raise UserError(f"{folder} admits no client; make keys with `stripscan keys {folder}`")
    authenticator = ThreadAuthenticator(context)
    # Not `configure_curve`, which locks every client out, and carries on, if one file is unreadable.
    authenticator.certs["*"] = dict.fromkeys(admitted, True)
    authenticator.start()
    return authenticator


def secure_server(socket: "zmq.Socket[bytes]", folder: Path) -> None:
    socket.curve_publickey, socket.curve_secretkey = _pair(folder / "server.key_secret")
    socket.curve_server = True


def secure_client(socket: "zmq.Socket[bytes]", folder: Path) -> None:
    socket.curve_publickey, socket.curve_secretkey = _pair(folder / "client.key_secret")
    socket.curve_serverkey = _key(folder / "server.key", "public")


def _pair(path: Path) -> tuple[bytes, bytes]:
    public, secret = _key(path, "public"), _key(path, "secret")
    if zmq.curve_public(secret) != public:
        raise UserError(f"the two keys in {path} are not a pair; {_CURE}")
    return public, secret


def _key(path: Path, kind: str) -> bytes:
    if not os.path.lexists(path):
        raise UserError(f"there is no key {path}; {_CURE}")
    if found := re.search(rf'^[^\S\n]*{kind}-key\s*=\s*"(.{{40}})"', read_text(path), re.MULTILINE):
        with suppress(KeyError, ValueError, struct.error):
            return bytes(z85.encode(z85.decode(found[1])))
    raise UserError(f"{path} holds no whole {kind} key; {_CURE}")
