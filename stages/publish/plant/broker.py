"""What the feeder and the collector share: topics, messages, and a connection that they drive themselves."""

import logging
import socket
import ssl
import time
from contextlib import suppress
from typing import Annotated, Any, Literal
from urllib.parse import quote

from msgspec import Meta, Raw, Struct
from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from stripscan.pipeline.errors import UserError
from stripscan.stages.events import CoilEnded
from stripscan.stages.publish.endpoints import is_loopback
from stripscan.stages.publish.plant.login import read_login
from stripscan.stages.publish.plant.settings import MqttSettings

log = logging.getLogger(__name__)

KEEPALIVE_S = 5
CONNECT_S = 3
RETRY_S = 1
WINDOW = 20  # messages not yet acknowledged, unless the broker allows fewer
Seq = Annotated[int, Meta(ge=0, le=2**62)]


class Health(Struct, kw_only=True):
    """Retained on `health`."""

    version: Literal[1] = 1
    camera: str
    stream: str
    time: str | None = None
    healthy: bool
    faults: list[str]
    seq: Seq | None = None  # the broker has every event up to this one
    waiting: int | None = None  # stored events that it has not
    coil: CoilEnded | None = None  # the open coil's totals so far


class Resend(Struct):
    """Sent to `resend`, by a subscriber that has missed events."""

    after: Seq


class Page(Struct, kw_only=True):
    """The answer, on `resent`: all that the store has after ``after`` and up to ``up_to``."""

    version: Literal[1] = 1
    stream: str
    after: Seq
    up_to: Seq
    events: list[Raw]


def topic_of(settings: MqttSettings, camera: str) -> str:
    return f"{settings.topic}/{quote(camera, safe='')}"


class Connection:
    """One thread calls ``spin`` again and again. A subclass sets its callbacks in ``prepare``, anew for each try."""

    def __init__(self, settings: MqttSettings, client_id: str, session_s: int = 0) -> None:
        self._address, self._client_id, self._session_s = settings.address, client_id, session_s
        self._login = read_login("mqtt", settings.credentials)
        self._tls = _tls(settings) if self._address.scheme == "mqtts" else None
        if self._login and not self._tls and not is_loopback(self._address.host):
            raise UserError(f"{self._address} would carry the password unencrypted; use mqtts://")
        self.client: Client | None = None
        self.connected = False
        self.window = WINDOW
        self.trouble: str | None = None
        self._tried_s = -float(RETRY_S)

    def prepare(self, client: Client) -> None:
        """Set up a client that is about to connect."""

    def greet(self, client: Client) -> None:
        """The broker has accepted it."""

    def spin(self, timeout_s: float) -> None:
        if self.client is None and time.monotonic() - self._tried_s >= RETRY_S:
            self._connect()
        if self.client is None:
            time.sleep(timeout_s)
        elif self.client.loop(timeout_s) != MQTTErrorCode.MQTT_ERR_SUCCESS:
            self.drop("the connection was lost" if self.connected else self.trouble or "it hung up; does it want TLS?")
        else:  # or a broker holds its acknowledgements back for 40 ms, until we acknowledge its first
            self._set_option(socket.TCP_QUICKACK)

    def drop(self, reason: str) -> None:
        """Hang up without a goodbye, so that the broker publishes the will."""
        if self.client and (stream := self.client.socket()):
            stream.close()
        self.client, self.connected, self._tried_s = None, False, time.monotonic()
        self.complain(reason)

    def complain(self, reason: str) -> None:
        if reason != self.trouble:
            log.warning("cannot use the broker %s (%s); trying again", self._address, reason)
        self.trouble = reason

    def leave(self) -> None:
        if self.client:
            self.client.disconnect()
        self.client, self.connected = None, False

    def _connect(self) -> None:
        client = Client(CallbackAPIVersion.VERSION2, self._client_id, protocol=MQTTv5, reconnect_on_failure=False)
        client.connect_timeout, client.on_connect = CONNECT_S, self._on_connect
        if self._login:
            client.username_pw_set(self._login.user, self._login.password)
        if self._tls:
            client.tls_set_context(self._tls)
        self.prepare(client)
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = self._session_s
        try:
            client.connect(*self._address[1:], KEEPALIVE_S, clean_start=not self._session_s, properties=properties)
            self.client = client
            self._set_option(socket.TCP_NODELAY)
        except ssl.SSLCertVerificationError as error:
            self.drop(f"its certificate is not trusted: {error.verify_message}; check mqtt.ca and the host's name")
        except OSError as error:
            self.drop(error.strerror or str(error))

    def _set_option(self, option: int) -> None:
        if self.client and isinstance(stream := self.client.socket(), socket.socket):
            with suppress(OSError):  # the next loop finds that it is closed
                stream.setsockopt(socket.IPPROTO_TCP, option, 1)

    def _on_connect(self, client: Client, _: Any, __: Any, reason: ReasonCode, properties: Any) -> None:
        if reason.is_failure:
            self.complain(f"it answered: {reason}; check the login, and that it speaks MQTT 5")
            return
        self.connected, self.window = True, min(WINDOW, getattr(properties, "ReceiveMaximum", WINDOW))
        self.greet(client)

    def recovered(self) -> None:
        """Called once the broker has done something useful, which merely accepting a client is not."""
        if self.trouble:
            log.info("the broker %s is back", self._address)
        self.trouble = None


def _tls(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca)
        if settings.certificate:
            context.load_cert_chain(settings.certificate, settings.key, password="")
    except OSError as error:
        raise UserError(
            f"cannot load mqtt.ca, mqtt.certificate or mqtt.key ({error.strerror}); give PEM files, with no passphrase"
        ) from None
    return context
