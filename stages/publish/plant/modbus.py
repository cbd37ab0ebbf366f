"""The tags as Modbus TCP registers."""

import asyncio
import logging
from collections.abc import Callable
from ipaddress import ip_address, ip_network

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import DataType, SimData, SimDevice

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.plant.settings import Address, PlcSettings
from stripscan.stages.publish.plant.tags import INPUTS, OUTPUTS, Values

log = logging.getLogger(__name__)

FIRST_INPUT, END = INPUTS[0].register, INPUTS[-1].register + INPUTS[-1].words
REGISTER_FUNCTIONS = {3, 4, 6, 16, 22, 23}
IDLE_S = 600  # a PLC that lost power never closes its connection
MAX_STRANGERS_LOGGED = 100


class _Guarded(ModbusTcpServer):
    """Hangs up on a client that ``admits`` refuses, before reading from it."""

    admits: Callable[[str], bool]

    def callback_new_connection(self) -> ServerRequestHandler:
        return _Connection(self, None, None, None)


class _Connection(ServerRequestHandler):
    server: _Guarded

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        peer = transport.get_extra_info("peername")
        if not peer or not self.server.admits(peer[0]):
            self.close()


class ModbusServer:
    def __init__(self, address: Address, settings: PlcSettings, written: Callable[[Values], None]) -> None:
        self._address, self._written = address, written
        self._allowed = [ip_network(network, strict=False) for network in settings.allow]
        self._strangers: set[str] = set()
        self._outputs = [0] * FIRST_INPUT

    async def start(self, values: Values) -> None:
        await self.show(values)
        blocks = [
            SimData(0, count=FIRST_INPUT, datatype=DataType.REGISTERS, readonly=True),
            SimData(FIRST_INPUT, count=END - FIRST_INPUT, datatype=DataType.REGISTERS),
        ]
        device = SimDevice(id=0, simdata=blocks, action=self._access)  # 0 answers for every unit id
        self._server = _Guarded(device, address=self._address[1:], max_silence=IDLE_S)
        self._server.admits = self._admits
        if not await self._server.listen():
            raise UserError(f"cannot serve on {self._address}; give --plc another address")

    async def show(self, values: Values) -> None:
        for tag in OUTPUTS:
            if tag.name in values:
                self._outputs[tag.register : tag.register + tag.words] = tag.encode(values[tag.name])

    async def stop(self) -> None:
        await self._server.shutdown()

    def _admits(self, host: str) -> bool:
        if not self._allowed or any(ip_address(host) in network for network in self._allowed):
            return True
        if host not in self._strangers and len(self._strangers) < MAX_STRANGERS_LOGGED:
            self._strangers.add(host)
            log.warning("refused the Modbus client %s; if it is the PLC, add it to plc.allow", host)
        return False

    async def _access(
        self, function: int, _: int, first: int, count: int, registers: list[int], new: list[int] | list[bool] | None
    ) -> ExcCodes | None:
        """Called by pymodbus before each read or write that is within the blocks."""
        if function not in REGISTER_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        registers[:FIRST_INPUT] = self._outputs
        if new:
            registers[first : first + count] = new
            touched = [tag for tag in INPUTS if first - tag.words < tag.register < first + count]
            self._written({tag.name: tag.decode(registers[tag.register :][: tag.words]) for tag in touched})
        return None
