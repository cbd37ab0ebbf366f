"""Whether an address can be reached from other computers."""

import ipaddress


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def host_of(endpoint: str) -> str:
    return endpoint.removeprefix("tcp://").rpartition(":")[0]


def is_local(endpoint: str) -> bool:
    return endpoint.startswith("ipc://") or is_loopback(host_of(endpoint))
