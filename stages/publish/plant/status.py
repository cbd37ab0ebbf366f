"""What a run tells its MQTT feeder."""

from msgspec import Struct

from stripscan.stages.events import CoilEnded
from stripscan.stages.publish.plant.settings import MqttSettings


class FeedSetup(Struct):
    settings: MqttSettings
    store: str
    camera: str


class FeedStatus(Struct):
    seq: int  # events up to this one are durable
    faults: list[str]
    coil: CoilEnded | None = None
    closing: bool = False
