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


def bound_to(host: str, port: int, option: str) -> socket.socket:
    """It does not listen yet, so trying an address takes no client. ``option`` is what gives another address."""
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if ":" in host:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        bound.bind((host, port))
    except OSError as error:
        bound.close()
        raise UserError(f"cannot serve on {host}:{port} ({error.strerror}); give {option} another address") from error
    return bound


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def host_of(endpoint: str) -> str:
    return endpoint.removeprefix("tcp://").rpartition(":")[0]


def is_local(endpoint: str) -> bool:
    return endpoint.startswith("ipc://") or is_loopback(host_of(endpoint))
