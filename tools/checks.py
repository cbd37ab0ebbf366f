"""The checks before a start. Each returns what it found, or raises UserError with the cause and the cure."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from msgspec import structs

from stripscan.pipeline.arena import Arena
from stripscan.pipeline.chain import Chain
from stripscan.pipeline.control import Control
from stripscan.pipeline.errors import RestartRequest, UserError
from stripscan.pipeline.protocol import NO_SLOT
from stripscan.pipeline.scratch import scratch_folder
from stripscan.stages.config import Config
from stripscan.stages.graph import GRAPH
from stripscan.stages.messages import Band, Findings
from stripscan.stages.publish.database import FILE, connect, default_store
from stripscan.stages.publish.endpoints import bound_to, split_address
from stripscan.stages.publish.log import Log
from stripscan.stages.publish.outlet import Outlet
from stripscan.stages.publish.plant.plc import make_server
from stripscan.stages.publish.plant.settings import Address
from stripscan.stages.publish.recovery import exclusive
from stripscan.tools.lanes import lane_configs
from stripscan.tools.orders import named_recipe
from stripscan.tools.plant import require_libraries

FRAME_S = 2
BROKER_S = 5
PROCESS_MB = 150  # each of a run's processes, roughly
Check = tuple[str, Callable[[], str]]


def checks_of(config: Config) -> Iterator[Check]:
    """Raises UserError itself if the config is too wrong to go on."""
    pipelines = lane_configs(config) if config.lanes else [config]
    if not pipelines[0].source.path:
        raise UserError("there is nothing to inspect; give a SOURCE, or set source.path in the config")
    require_libraries(config)
    yield "config", partial(_recipes, pipelines)
    for pipeline in pipelines:
        kind = "camera" if pipeline.source.live else "source"
        yield f"{kind} {pipeline.camera.name}" if config.lanes else kind, partial(_first_band, pipeline)
    yield "shared memory", partial(_memory, pipelines)
    yield "disk", partial(_store, config, pipelines)
    if config.output.bind:
        yield "events port", partial(_events_port, config)
    if config.output.metrics:
        yield "metrics port", partial(_metrics_port, config.output.metrics)
    for address in config.plc.addresses:
        yield "PLC port", partial(_plc, address, config)
    if config.mqtt.broker:
        yield "broker", partial(_broker, config)


def _recipes(pipelines: list[Config]) -> str:
    if (folder := pipelines[0].output.recipes) is None:
        return "valid"
    if not (names := [path.stem for path in Path(folder).glob("*.toml")]):
        raise UserError(f"{folder} holds no recipes; put NAME.toml files there, or unset output.recipes")
    for name in names:
        for pipeline in pipelines:
            named_recipe(name, pipeline)
    return f"valid, with {len(names)} recipes"


def _first_band(config: Config) -> str:
    """Build the stages, which compiles the kernels and loads the model, and take one band through them."""
    from stripscan.stages.acquire.stage import Acquire

    config = structs.replace(config, source=structs.replace(config.source, record=False, line_rate_hz=None))
    nodes = GRAPH.nodes[: GRAPH.names.index("merge")]
    source = Acquire(config)
    with Chain(nodes, config, {}, source) as chain:
        try:
            band, deadline_s = source.read(), time.monotonic() + FRAME_S
            while not isinstance(band, Band) and (time.monotonic() < deadline_s or not config.source.live):
                band = source.read()
        except RestartRequest as error:
            raise UserError(str(error)) from None
        except StopIteration:
            raise UserError(f"{config.source.path} has no readable rows; check the file") from None
        if not isinstance(band, Band):
            return f"open, but no rows came in {FRAME_S} s, which is right only if the line stands"
        findings, _ = chain.process(band, first=1)
    assert isinstance(findings, Findings)
    causes = ", ".join({gap.cause for gap in findings.gaps})
    edges = " and ".join(f"{edge:.0f}" for edge in findings.edges if edge is not None)
    seen = f"{band.pixels.shape[1]} pixels wide, at {band.pixels.mean() / band.white:.0%} of white, "
    seen += f"strip edges at column {edges}" if edges else "no strip edge in view"
    return f"{seen}; its first rows would be a gap ({causes})" if causes else seen


def _memory(pipelines: list[Config]) -> str:
    processes = sum(group.replicas for config in pipelines for group in GRAPH.place(config.runtime))
    buffers_mb = sum(config.runtime.buffer_mb for config in pipelines)
    status = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    free_mb, needed_mb = int(status["MemAvailable"].split()[0]) >> 10, buffers_mb + processes * PROCESS_MB
    if free_mb < needed_mb:
        raise UserError(f"{free_mb} MB are free, and about {needed_mb} needed; lower runtime.buffer_mb or workers")
    with closing(Arena()) as arena:
        if arena.take(1 << 20) == NO_SLOT:
            raise UserError("none can be had; raise the memory limit, or set runtime.transport to socket")
    return f"{free_mb} MB free, about {needed_mb} needed"


def _store(config: Config, pipelines: list[Config]) -> str:
    if config.store.dir is None and not pipelines[0].source.live:
        if config.mqtt.broker:
            raise UserError("MQTT is fed from a store; add --out DIR")
        return "nothing is stored"
    folder = Path(config.store.dir or default_store()).absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UserError(f"cannot write in {nearest} ({error.strerror}); mend that, or change --out") from error
    if (folder / FILE).exists():
        if not os.access(folder / FILE, os.W_OK):
            raise UserError(f"cannot write to {folder / FILE}; give it to the account that runs stripscan")
        with closing(connect(folder)), ExitStack() as locks:
            for name in {each.camera.name for each in (config, *pipelines)}:
                locks.enter_context(exclusive(folder, name))
    free_mb, needed_mb = shutil.disk_usage(nearest).free >> 20, config.store.min_free_mb + config.store.reserve_mb
    if free_mb < needed_mb:
        raise UserError(f"{folder} has {free_mb} MB free, and needs {needed_mb}; free some, or lower store.min_free_mb")
    return f"{free_mb} MB free for {folder}"


def _events_port(config: Config) -> str:
    with scratch_folder() as folder, closing(Log(folder, config.camera.name)) as log:
        Outlet(config.output, log, Control(GRAPH, config.runtime), lambda _: None).close()
    return f"{config.output.bind} is free"


def _metrics_port(address: str) -> str:
    bound_to(*split_address(address), "--metrics").close()
    return f"{address} is free"


def _plc(address: Address, config: Config) -> str:
    bound_to(address.host, address.port, "--plc").close()
    make_server(address, config.plc, lambda _: None)  # which reads the certificate and the login
    return f"{address} is free"


def _broker(config: Config) -> str:
    from stripscan.stages.publish.plant.broker import Connection

    class Quiet(Connection):
        def complain(self, reason: str) -> None:
            self.trouble = reason

    connection, deadline_s = Quiet(config.mqtt, ""), time.monotonic() + BROKER_S
    while not connection.connected:
        if connection.trouble or time.monotonic() > deadline_s:
            raise UserError(
                f"cannot use {config.mqtt.address} ({connection.trouble or 'no answer'}); check mqtt.broker"
            )
        connection.spin(0.1)
    connection.leave()
    return f"{config.mqtt.address} accepts us"
