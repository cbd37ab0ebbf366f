"""The PLC link and the MQTT broker. No secret is a config value, as the config is stored with every coil."""

import re
from contextlib import suppress
from ipaddress import ip_network
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta

from stripscan.stages.publish.endpoints import is_loopback
from stripscan.stages.recipe import Severity
from stripscan.stages.settings import Settings

PLC_PORTS = {"opc.tcp": 4840, "modbus": 502}
MQTT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Address(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str, ports: dict[str, int]) -> "Address":
        """No complaint repeats the URL, which may hold a password."""
        if "@" in url:
            raise ValueError("an address must hold no user or password; put them in the file that `credentials` names")
        with suppress(ValueError):
            parts = urlsplit(url)
            bare = not parts.path.strip("/") + parts.query + parts.fragment
            if parts.scheme in ports and parts.hostname and parts.hostname.encode("idna") and parts.port != 0 and bare:
                return cls(parts.scheme, parts.hostname, parts.port or ports[parts.scheme])
        raise ValueError(f"give an address like {' or '.join(f'{scheme}://HOST:PORT' for scheme in ports)}")

    def __str__(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


class PlcSettings(Settings, frozen=True):
    """The tags that a PLC reads and writes. They need the extra `plant`."""

    serve: Annotated[
        str | tuple[str, ...],
        Meta(description="Where to serve them: `opc.tcp://HOST:PORT`, `modbus://HOST:PORT`, or a list."),
    ] = ()
    min_severity: Annotated[Severity, Meta(description="A lesser defect is counted, but sets no `Alarm`.")] = "minor"
    allow: Annotated[
        tuple[str, ...], Meta(description="IP addresses or networks of the Modbus clients; needed off loopback.")
    ] = ()
    certificate: Annotated[str | None, Meta(description="The OPC UA server's, as PEM; needed off loopback.")] = None
    key: Annotated[str | None, Meta(description="That certificate's private key, as PEM.")] = None
    credentials: Annotated[
        str | None, Meta(description="A file with the OPC UA client's `USER:PASSWORD`; else `STRIPSCAN_PLC_LOGIN`.")
    ] = None

    def __post_init__(self) -> None:
        for network in self.allow:
            if ip_network(network, strict=False).prefixlen == 0:
                raise ValueError(f"allow = {network!r} admits every computer; list the PLC's address")
        if bool(self.certificate) != bool(self.key) or (self.credentials and not self.key):
            raise ValueError("certificate and key go together, and credentials need them; set both")
        for address in self.addresses:
            if not is_loopback(address.host) and address.scheme == "modbus" and not self.allow:
                raise ValueError(f"any computer could control this run at {address}; list the PLC in plc.allow")
            if not is_loopback(address.host) and address.scheme == "opc.tcp" and not self.certificate:
                raise ValueError(
                    f"any computer could control this run at {address}; "
                    "set plc.certificate, plc.key and plc.credentials"
                )

    @property
    def addresses(self) -> list[Address]:
        urls = [self.serve] if isinstance(self.serve, str) else self.serve
        return [Address.of(url, PLC_PORTS) for url in urls if url]


class MqttSettings(Settings, frozen=True):
    """An MQTT 5 broker that is sent every stored event. It needs the extra `plant`."""

    broker: Annotated[str, Meta(description="`mqtt://HOST:PORT`, or `mqtts://HOST:PORT` for TLS.")] = ""
    topic: Annotated[str, Meta(max_length=200, description="The start of every topic.")] = "stripscan"
    ca: Annotated[str | None, Meta(description="The authority that signed the broker; else the system's.")] = None
    certificate: Annotated[str | None, Meta(description="Ours, as PEM, if the broker asks for one.")] = None
    key: Annotated[str | None, Meta(description="That certificate's private key, as PEM.")] = None
    credentials: Annotated[
        str | None, Meta(description="A file with `USER:PASSWORD`; else `STRIPSCAN_MQTT_LOGIN`, if that is set.")
    ] = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", self.topic):
            raise ValueError("topic must be like plant/line1, of letters, digits, dots and dashes")
        if self.broker and self.address.scheme == "mqtt" and (self.ca or self.certificate):
            raise ValueError("certificates are set, but mqtt:// does not encrypt; write mqtts://")
        if bool(self.certificate) != bool(self.key):
            raise ValueError("certificate and key go together; set both")

    @property
    def address(self) -> Address:
        return Address.of(self.broker, MQTT_PORTS)
