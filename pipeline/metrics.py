"""Latency per stage: queue wait, compute and blocked send."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from stripscan.pipeline.graph import Group

STEPS_PER_OCTAVE = 8
BOUNDS_NS = [round(1000 * 2 ** (step / STEPS_PER_OCTAVE)) for step in range(27 * STEPS_PER_OCTAVE + 1)]  # to 134 s


class Histogram:
    """Durations in constant memory. Quantiles are at most 9% high."""

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_NS) + 1)
        self.total_ns = 0

    def add(self, duration_ns: int) -> None:
        self.counts[bisect_left(BOUNDS_NS, duration_ns)] += 1
        self.total_ns += duration_ns

    def quantile_ms(self, share: float) -> float:
        running = list(accumulate(self.counts))
        if not running[-1]:
            return 0.0
        return round(BOUNDS_NS[min(bisect_left(running, share * running[-1]), len(BOUNDS_NS) - 1)] / 1e6, 3)


class StageMetrics:
    """One stage. The queue of a process counts against its first stage, and its sending against its last."""

    def __init__(self, replicas: int) -> None:
        self.replicas = replicas
        self.wait, self.compute, self.blocked = Histogram(), Histogram(), Histogram()
        self.queue = 0
        self.restarts = 0

    @property
    def busy_s(self) -> float:
        """Compute time per copy of the stage."""
        return self.compute.total_ns / 1e9 / self.replicas

    def summary(self) -> dict[str, float]:
        figures: dict[str, float] = {"messages": sum(self.compute.counts), "busy_s": round(self.busy_s, 4)}
        for prefix, histogram in ("", self.compute), ("wait_", self.wait), ("blocked_", self.blocked):
            figures[f"{prefix}p50_ms"] = histogram.quantile_ms(0.5)
            figures[f"{prefix}p99_ms"] = histogram.quantile_ms(0.99)
        return figures | {"replicas": self.replicas, "restarts": self.restarts, "queue": self.queue}


class Metrics:
    """Every stage of a run. The runner writes it; any thread may read it."""

    def __init__(self, groups: Iterable[Group]) -> None:
        self.stages = {node.name: StageMetrics(group.replicas) for group in groups for node in group.nodes}

    def record(self, group: Group, wait_ns: int, compute_ns: list[int | None], blocked_ns: int) -> None:
        """Count one message's passage through a process. None marks a stage that it passed by."""
        last = len(group.nodes) - 1
        for index, (node, spent_ns) in enumerate(zip(group.nodes, compute_ns, strict=True)):
            if spent_ns is not None:
                stage = self.stages[node.name]
                stage.wait.add(0 if index else wait_ns)
                stage.compute.add(spent_ns)
                stage.blocked.add(blocked_ns if index == last else 0)

    def summary(self) -> dict[str, dict[str, float]]:
        return {name: stage.summary() for name, stage in self.stages.items()}

    @property
    def busiest(self) -> str:
        return max(self.stages, key=lambda name: self.stages[name].busy_s)
