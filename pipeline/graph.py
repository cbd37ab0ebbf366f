"""The description of a chain of stages, and its division into processes."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

from stripscan.pipeline.errors import UserError
from stripscan.pipeline.settings import RuntimeSettings
from stripscan.pipeline.stage import Message


@dataclass(frozen=True)
class Node:
    """One stage. Its class is named by path, ``module:Class``, so that only the process that runs it imports it."""

    name: str
    path: str
    takes: tuple[type[Message], ...]
    gives: tuple[type[Message], ...]
    stateful: bool = False


@dataclass(frozen=True)
class Group:
    """Neighbouring stages that share a process, and how many copies of that process run."""

    nodes: tuple[Node, ...]
    replicas: int

    @property
    def name(self) -> str:
        return "+".join(node.name for node in self.nodes)

    @property
    def stateful(self) -> bool:
        return any(node.stateful for node in self.nodes)


@dataclass(frozen=True)
class Graph:
    """A source and the stages after it. Building one checks that the messages fit."""

    nodes: tuple[Node, ...]
    #: What stands in for a message that kills its process every time; None if nothing can.
    salvage: Callable[[Message], Message | None]
    #: Sent down the chain when the source fails, so that the stages can close their books.
    farewell: Message

    def __post_init__(self) -> None:
        source, *stages = self.nodes
        if len(set(self.names)) != len(self.nodes):
            raise ValueError(f"stage names must differ: {', '.join(self.names)}")
        if not source.stateful:
            raise ValueError(f"the source {source.name} must be stateful")
        flowing = set(source.gives)
        for node in stages:
            if unfed := set(node.takes) - flowing:
                raise ValueError(f"{node.name} takes {_names(unfed)}, which no stage before it gives")
            flowing = flowing - set(node.takes) | set(node.gives)
        if stray := flowing - set(self.nodes[-1].gives):
            raise ValueError(f"no stage takes {_names(stray)}")

    @property
    def names(self) -> list[str]:
        return [node.name for node in self.nodes]

    @property
    def kinds(self) -> set[type[Message]]:
        return {kind for node in self.nodes for kind in node.takes + node.gives}

    def place(self, settings: RuntimeSettings) -> list[Group]:
        """Divide the chain into processes."""
        order = ", ".join(self.names)
        if unknown := set(settings.delay_ms) - set(self.names):
            raise UserError(f"runtime.delay_ms names {min(unknown)!r}, which is no stage; choose from {order}")
        if settings.placement == "inline":
            parts = [self.nodes]
        elif settings.placement == "per-stage":
            parts = [(node,) for node in self.nodes]
        elif settings.placement == "auto":
            parts = [tuple(run) for _, run in groupby(self.nodes, key=lambda node: node.stateful)]
        else:
            if [name for part in settings.placement for name in part] != self.names or not all(settings.placement):
                raise UserError(f"runtime.placement must name every stage once, in this order: {order}")
            parts = [tuple(node for node in self.nodes if node.name in part) for part in settings.placement]
        stateless = [part for part in parts if not any(node.stateful for node in part)]
        replicas = settings.workers or max(1, _spare_cores() // max(1, len(stateless)))
        return [Group(part, replicas if part in stateless else 1) for part in parts]


def _spare_cores() -> int:
    """The serial stages get a core of their own once there are four, and two from eight. They cannot feed more than
    about eight workers, and each worker costs memory."""
    cores = len(os.sched_getaffinity(0))
    return min(8, cores - min(2, cores // 4))


def _names(kinds: set[type[Message]]) -> str:
    return " and ".join(sorted(kind.__name__ for kind in kinds))
