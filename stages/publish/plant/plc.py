"""The process that serves the tags. It shows what the run tells it, and ill health once the run falls silent."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Protocol

import msgspec

from stripscan.pipeline.companion import Channel, Tether
from stripscan.stages.publish.endpoints import bound_to
from stripscan.stages.publish.plant.settings import Address, PlcSettings
from stripscan.stages.publish.plant.tags import FAULTS, OUTPUTS, Display, Values, Write

TICK_S = 0.02
BEAT_S = 0.2
STALE_S = 1.0
LAST_CALL_S = 1.0  # after the run, how long the PLC has to read the last grade
STALLED = FAULTS.index("stalled") + 1


class Server(Protocol):
    """Built as ``Server(address, settings, written)``. It calls ``written`` with the inputs that a request set."""

    async def start(self, values: Values) -> None: ...
    async def show(self, values: Values) -> None: ...
    async def stop(self) -> None: ...


def make_server(address: Address, settings: PlcSettings, written: Callable[[Values], None]) -> Server:
    if address.scheme == "modbus":
        from stripscan.stages.publish.plant.modbus import ModbusServer

        return ModbusServer(address, settings, written)
    from stripscan.stages.publish.plant.opcua import OpcUaServer

    return OpcUaServer(address, settings, written)


class Link:
    def __init__(self, channel: Channel) -> None:
        self._tether = Tether(channel)
        self._display = Display({"Fault": FAULTS.index("starting") + 1}, alarms=0, closing=False)
        self._inputs: dict[str, Values] = {}
        self._writes: list[Write] = []
        self._beats, self._beat_s = 0, 0.0

    async def serve(self, settings: PlcSettings) -> None:
        async with AsyncExitStack() as stack:
            servers, shown = [], self._outputs()
            for address in settings.addresses:
                bound_to(address.host, address.port, "--plc").close()  # the libraries do not say why they cannot
                servers.append(make_server(address, settings, partial(self._written, str(address))))
                await servers[-1].start(shown)
                stack.push_async_callback(servers[-1].stop)
            while not self._display.closing:
                await asyncio.sleep(TICK_S)
                if answer := self._tether.ask(self._take_writes):
                    self._display = msgspec.msgpack.decode(answer, type=Display)
                before, shown = shown, self._outputs()
                for server in servers:
                    await server.show({name: value for name, value in shown.items() if value != before[name]})
            await asyncio.sleep(LAST_CALL_S)

    def _outputs(self) -> Values:
        values = dict(self._display.values)
        if self._tether.age_s > STALE_S:
            values |= {"Healthy": False, "Fault": STALLED}
        if values["Fault"] == STALLED:
            values["Grade"] = 0  # steel is passing that the grade knows nothing of
        elif time.monotonic() - self._beat_s >= BEAT_S - TICK_S / 2:
            self._beats, self._beat_s = self._beats + 1, time.monotonic()
        values["Heartbeat"] = self._beats
        return {tag.name: tag.fit(values.get(tag.name, tag.zero)) for tag in OUTPUTS}

    def _written(self, server: str, values: Values) -> None:
        """A PLC writes the same inputs on every scan, so only changes are passed on."""
        known = self._inputs.setdefault(server, {})
        if changed := {name: value for name, value in values.items() if known.get(name) != value}:
            self._writes.append(Write(server, changed, self._display.alarms, "CoilStart" not in known))
            known.update(changed)

    def _take_writes(self) -> bytes:
        writes, self._writes = self._writes, []
        return msgspec.msgpack.encode(writes)


def main(channel: Channel) -> None:
    asyncio.run(Link(channel).serve(msgspec.msgpack.decode(channel.receive() or b"", type=PlcSettings)))
