"""Gather the events of pipelines on other computers from an MQTT broker into one store, until stopped."""

import argparse
import hashlib
import logging
import signal
import socket
import threading
from contextlib import ExitStack, closing
from pathlib import Path

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.database import connect
from stripscan.tools.config_file import add_config_arguments, config_from_arguments
from stripscan.tools.extras import require
from stripscan.tools.retention import retaining

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, "--mqtt", "--out")


def run(args: argparse.Namespace) -> int:
    config = config_from_arguments(args)
    if not config.mqtt.broker or not config.store.dir:
        raise UserError("collecting needs a broker and a store; give --mqtt URL and --out DIR")
    require("paho", "plant", "MQTT")
    from stripscan.stages.publish.plant.collector import Collector

    store, done = Path(config.store.dir), threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: done.set())
    # The broker knows its session by this, and keeps events for it while it is away.
    identity = hashlib.sha256(bytes(store.resolve()) + socket.gethostname().encode()).hexdigest()[:14]
    with ExitStack() as stack:
        collector = Collector(config.mqtt, store, f"stripscan{identity}", stack)
        stack.enter_context(closing(connect(store, create=True)))
        stack.enter_context(retaining(store, config.store))
        log.info("collecting %s/# from %s", config.mqtt.topic, config.mqtt.address)
        while not done.is_set():
            collector.spin(0.2)
        collector.leave()
    return 0
