"""The tags as OPC UA variables: ``ns=2;s=NAME``, under ``Objects/Stripscan``."""

import hmac
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from asyncua import ua
from asyncua.common.callback import CallbackType, ServerItemCallback
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.server import Server
from asyncua.server.user_managers import UserManager
from asyncua.ua.attribute_ids import AttributeIds
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.plant.login import Login, read_login
from stripscan.stages.publish.plant.settings import Address, PlcSettings
from stripscan.stages.publish.plant.tags import INPUTS, NAMESPACE, OUTPUTS, Values
from stripscan.stages.text import as_text

log = logging.getLogger(__name__)

INDEX = 2  # of the namespace; the standard fixes 0 and 1
MAX_MESSAGE_BYTES = 1 << 20
ENCRYPTED = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]
TYPES = {tag.name: ua.VariantType[tag.kind] for tag in (*OUTPUTS, *INPUTS)}


class _Doorman(UserManager):
    def __init__(self, login: Login | None) -> None:
        self._login = login

    def get_user(
        self, iserver: Any, username: str | None = None, password: str | None = None, certificate: Any = None
    ) -> User | None:
        if login := self._login:
            given, wanted = f"{username}:{password}".encode(), f"{login.user}:{login.password}".encode()
            # The plain channel, which stays open for discovery, is the one without a client certificate.
            if not certificate or not password or not hmac.compare_digest(given, wanted):
                log.warning("refused an OPC UA client; it needs SignAndEncrypt and the login in plc.credentials")
                return None
        return User(role=UserRole.User)


class OpcUaServer:
    def __init__(self, address: Address, settings: PlcSettings, written: Callable[[Values], None]) -> None:
        self._address, self._written = address, written
        self._uri = "urn:stripscan:server"
        login = read_login("plc", settings.credentials)
        self._server = server = Server(user_manager=_Doorman(login))
        if bool(login) != bool(settings.certificate):
            raise UserError("OPC UA needs its login and its encryption together; set plc.credentials, certificate, key")
        if settings.certificate and settings.key:
            server.iserver.certificate, server.iserver.private_key, self._uri = _identity(
                Path(settings.certificate), Path(settings.key)
            )
        server.set_security_policy(ENCRYPTED if login else [ua.SecurityPolicyType.NoSecurity])
        server.set_identity_tokens([ua.UserNameIdentityToken if login else ua.AnonymousIdentityToken])
        server.limits.max_message_size = MAX_MESSAGE_BYTES
        server.name = server.manufacturer_name = "stripscan"
        server.product_uri, server.application_type = "urn:stripscan", ua.ApplicationType.Server
        server.set_endpoint(str(address))
        logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # it logs a traceback for each client that hangs up

    async def start(self, values: Values) -> None:
        server = self._server
        await server.init()
        await server.set_application_uri(self._uri)
        await server.set_build_info(
            server.product_uri, server.name, server.name, version("stripscan"), "0", datetime.now(UTC)
        )
        await server.register_namespace(NAMESPACE)
        folder = await server.nodes.objects.add_object(_node("Stripscan"), f"{INDEX}:Stripscan")
        for tag in *OUTPUTS, *INPUTS:
            value = values.get(tag.name, tag.zero)
            node = await folder.add_variable(_node(tag.name), f"{INDEX}:{tag.name}", value, TYPES[tag.name])
            await node.write_attribute(
                AttributeIds.Description, ua.DataValue(ua.Variant(ua.LocalizedText(tag.meaning)))
            )
            await node.set_writable(tag in INPUTS)
        server.subscribe_server_callback(CallbackType.PreWrite, self._before_write)
        server.subscribe_server_callback(CallbackType.PostWrite, self._after_write)
        try:
            await server.start()
        except OSError as error:
            raise UserError(f"cannot serve on {self._address}; give --plc another address") from error

    async def show(self, values: Values) -> None:
        now = ua.DateTime.now(UTC)
        # Details first, so that a subscriber who hears of `Alarm` or `CoilCount` already has what goes with it.
        for name in sorted(values, key=lambda name: name in ("Alarm", "AlarmCount", "CoilCount", "Healthy")):
            value = ua.DataValue(ua.Variant(values[name], TYPES[name]), SourceTimestamp=now, ServerTimestamp=now)
            await self._server.write_attribute_value(_node(name), value)

    async def stop(self) -> None:
        await self._server.stop()

    def _before_write(self, call: ServerItemCallback, _: object) -> None:
        """Clients differ in which kind of real number they send, so take either."""
        for write in call.request_params.NodesToWrite:
            variant = write.Value.Value
            if write.NodeId == _node("LineSpeed") and variant and isinstance(variant.Value, float):
                write.Value = ua.DataValue(ua.Variant(max(-3e38, min(variant.Value, 3e38)), ua.VariantType.Float))

    def _after_write(self, call: ServerItemCallback, _: object) -> None:
        values: Values = {}
        for tag in INPUTS:
            if call.is_external and any(write.NodeId == _node(tag.name) for write in call.request_params.NodesToWrite):
                variant = self._server.read_attribute_value(_node(tag.name)).Value
                values[tag.name] = variant.Value if variant and type(variant.Value) is type(tag.zero) else tag.zero
        # Text that is not UTF-8 arrives with surrogates, which no message can carry.
        self._written({name: as_text(v) if isinstance(v, str) else v for name, v in values.items()})


def _node(name: str) -> ua.NodeId:
    return ua.NodeId(ua.String(name), ua.Int16(INDEX))


def _identity(certificate_file: Path, key_file: Path) -> tuple[x509.Certificate, RSAPrivateKey, str]:
    """The server's certificate, its key, and the application URI that clients will compare it with."""
    try:
        certificate = x509.load_pem_x509_certificate(certificate_file.read_bytes())
        key = load_pem_private_key(key_file.read_bytes(), None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        uri = names.get_values_for_type(x509.UniformResourceIdentifier)[0]
    except OSError as error:
        raise UserError(f"cannot read {error.filename} ({error.strerror}); check plc.certificate and plc.key") from None
    except (ValueError, TypeError):
        raise UserError(f"{certificate_file} or {key_file} is not PEM; give PEM files, with no passphrase") from None
    except (x509.ExtensionNotFound, IndexError):
        raise UserError(f"{certificate_file} names no application; give it a subjectAltName with a URI") from None
    if not isinstance(key, RSAPrivateKey) or key.public_key() != certificate.public_key():
        raise UserError(f"{key_file} is not the RSA key of {certificate_file}; give a matching pair")
    if certificate.not_valid_after_utc < datetime.now(UTC):
        log.warning("%s has expired, so clients may refuse it; make a new one", certificate_file)
    return certificate, key, uri
