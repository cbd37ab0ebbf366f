"""A run's metrics, for Prometheus to scrape."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from stripscan.pipeline.errors import UserError
from stripscan.pipeline.metrics import BOUNDS_NS, STEPS_PER_OCTAVE
from stripscan.stages.publish.endpoints import split_address

if TYPE_CHECKING:
    from stripscan.tools.session import Session


class SessionCollector(Collector):
    def __init__(self, session: "Session") -> None:
        self._session = session

    def collect(self) -> Iterator[Metric]:
        stages = self._session.control.metrics.stages
        for phase, text in ("wait", "Queue wait"), ("compute", "Compute time"), ("blocked", "Blocked send"):
            family = HistogramMetricFamily(f"stripscan_stage_{phase}_seconds", f"{text} per band", labels=["stage"])
            for name, stage in stages.items():
                histogram = getattr(stage, phase)
                running = list(accumulate(histogram.counts))
                buckets = [(f"{BOUNDS_NS[i] / 1e9:g}", running[i]) for i in range(0, len(BOUNDS_NS), STEPS_PER_OCTAVE)]
                family.add_metric([name], [*buckets, ("+Inf", running[-1])], histogram.total_ns / 1e9)
            yield family
        queues = GaugeMetricFamily("stripscan_stage_queue", "Bands waiting for or in a process", labels=["stage"])
        restarts = CounterMetricFamily("stripscan_stage_restarts", "Restarts after a crash or hang", labels=["stage"])
        for name, stage in stages.items():
            queues.add_metric([name], stage.queue)
            restarts.add_metric([name], stage.restarts)
        yield from (queues, restarts)
        for name, count in self._session.tally.totals().items():
            yield CounterMetricFamily(f"stripscan_{name}", f"The summary's {name}", count)
        yield GaugeMetricFamily("stripscan_healthy", "1 while there is no fault", not self._session.faults)


@contextmanager
def serving(address: str, session: "Session") -> Iterator[None]:
    host, port = split_address(address)
    registry = CollectorRegistry()
    registry.register(SessionCollector(session))
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise UserError(f"cannot serve metrics on {host}:{port} ({error.strerror}); change --metrics") from error
    with server:
        try:
            yield
        finally:
            server.shutdown()
