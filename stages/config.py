"""The whole config, section by section."""

from stripscan.pipeline.settings import RuntimeSettings
from stripscan.stages.acquire.settings import CameraSettings, SourceSettings
from stripscan.stages.batch import BatchSettings
from stripscan.stages.detect.settings import DetectorSettings
from stripscan.stages.join.settings import JoinSettings, LaneSettings
from stripscan.stages.publish.plant.settings import MqttSettings, PlcSettings
from stripscan.stages.publish.settings import OutputSettings, StoreSettings
from stripscan.stages.recipe import Recipe
from stripscan.stages.settings import Settings
from stripscan.stages.tile.settings import ScreenSettings
from stripscan.stages.track.settings import Calibration, TrackSettings


class Config(Settings, frozen=True):
    """Everything that a run depends on."""

    source: SourceSettings = SourceSettings()
    camera: CameraSettings = CameraSettings()
    track: TrackSettings = TrackSettings()
    calibration: Calibration = Calibration()
    screen: ScreenSettings = ScreenSettings()
    detector: DetectorSettings = DetectorSettings()
    recipe: Recipe = Recipe()
    output: OutputSettings = OutputSettings()
    store: StoreSettings = StoreSettings()
    runtime: RuntimeSettings = RuntimeSettings()
    plc: PlcSettings = PlcSettings()
    mqtt: MqttSettings = MqttSettings()
    lanes: tuple[LaneSettings, ...] = ()
    join: JoinSettings = JoinSettings()
    batch: BatchSettings = BatchSettings()
