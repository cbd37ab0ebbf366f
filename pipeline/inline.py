"""Runs a graph in the calling process."""

import time
from collections.abc import Generator

from stripscan.pipeline.chain import Chain
from stripscan.pipeline.control import Control
from stripscan.pipeline.errors import RestartRequest, UserError
from stripscan.pipeline.stage import Message, Source


def run_inline(control: Control, config: object, source: Source | None = None) -> Generator[Message, None, None]:
    """Yield the last stage's messages. ``source`` replaces the graph's own. Nothing here is supervised."""
    (group,) = control.groups
    with Chain(group.nodes, config, control.settings.delay_ms, source) as chain:
        while not control.may_start():
            if control.stopping:
                return
            time.sleep(0.02)
        control.started_s = time.monotonic()
        stopped = False
        while True:
            control.report([])
            while control.commands:
                chain.parts[0].command(control.commands.popleft())
            if control.stopping and not stopped:
                stopped = True
                chain.parts[0].stop()
            try:
                timed = chain.read()
            except StopIteration:
                return
            except (UserError, RestartRequest) as error:
                message, _ = chain.process(control.graph.farewell, first=1)
                chain.flush()
                yield message
                if isinstance(error, RestartRequest):
                    raise UserError(f"{error}; reconnecting needs processes, so unset runtime.placement") from error
                raise
            if timed:
                start_ns = time.monotonic_ns()
                chain.flush()
                control.metrics.record(group, 0, timed[1], time.monotonic_ns() - start_ns)
                yield timed[0]
