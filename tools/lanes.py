"""The config of each lane."""

import os

from msgspec import structs

from stripscan.pipeline.errors import UserError
from stripscan.stages.config import Config
from stripscan.stages.join.settings import MAX_LANES
from stripscan.stages.publish.settings import OutputSettings
from stripscan.tools.config_file import load_lane

SCALE_TOLERANCE = 0.02


def lane_configs(line: Config) -> list[Config]:
    """Each is a whole pipeline, with no outputs but the store."""
    names = [line.camera.name, *(lane.name for lane in line.lanes)]
    if len(line.lanes) > MAX_LANES:
        raise UserError(f"there are {len(line.lanes)} lanes, and one computer takes {MAX_LANES}; divide them")
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"the name {twice[0]!r} is used twice; give each lane, and the line's camera.name, its own")
    if line.source.path:
        raise UserError("the config has lanes, each with its own source; leave out SOURCE and source.path")
    share = max(1, len(os.sched_getaffinity(0)) // len(line.lanes) - 1)
    shared = structs.replace(
        line,
        lanes=(),
        output=OutputSettings(bind="", recipes=line.output.recipes, keys=line.output.keys),
        plc=Config().plc,
        mqtt=Config().mqtt,
        runtime=structs.replace(line.runtime, workers=line.runtime.workers or min(8, share)),
    )
    configs = [load_lane(shared, lane) for lane in line.lanes]
    paths = [config.source.path for config in configs]
    for config in configs:
        _check(config, configs[0], paths)
    return configs


def _check(config: Config, first: Config, paths: list[str]) -> None:
    name, source = config.camera.name, config.source
    if not source.path:
        raise UserError(f"the lane {name!r} has nothing to inspect; set its source.path")
    if source.live != first.source.live:
        raise UserError(f"the lanes {first.camera.name!r} and {name!r} mix a camera and a file; give one kind")
    if source.live and len(paths) > 1 and (source.path == "genicam:" or paths.count(source.path) > 1):
        raise UserError(f"the lane {name!r} needs a camera of its own; write genicam:SERIAL, from `stripscan cameras`")
    if source.live and config.runtime.placement == "inline":
        raise UserError(f"the lane {name!r} needs processes for its camera; unset runtime.placement")
    for key in "mm_per_col", "mm_per_row":
        own, line = getattr(config.recipe, key) or 0, getattr(first.recipe, key) or 0
        if abs(own - line) > SCALE_TOLERANCE * line:
            raise UserError(f"the lanes {first.camera.name!r} and {name!r} differ in {key}; give all the same scale")
