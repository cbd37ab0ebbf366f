"""Addresses to serve on."""

from stripscan.pipeline.errors import UserError


def split_address(address: str) -> tuple[str, int]:
    """Split ``HOST:PORT``. A port alone is on loopback."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise UserError(f"{address!r} is not an address; give a port, or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)
