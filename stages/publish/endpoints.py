"""Addresses to serve on, and whether other computers can reach them."""

import ipaddress
import socket

from stripscan.pipeline.errors import UserError


def split_address(address: str) -> tuple[str, int]:
    """Split ``HOST:PORT``. A port alone is on loopback."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise UserError(f"{address!r} is not an address; give a port, or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def listen_on(host: str, port: int, option: str) -> socket.socket:
    """``option`` is what the user should give another address."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = (error.strerror or "").partition(" (")[0]
        raise UserError(f"cannot serve on {host}:{port} ({reason}); give {option} another address") from error


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def host_of(endpoint: str) -> str:
    return endpoint.removeprefix("tcp://").rpartition(":")[0]


def is_local(endpoint: str) -> bool:
    return endpoint.startswith("ipc://") or is_loopback(host_of(endpoint))
