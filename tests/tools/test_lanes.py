"""Each lane's config, and the scale that a line speed gives."""

import pytest

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.requests import StartCoil
from stripscan.tools.config_file import load_config
from stripscan.tools.lanes import lane_configs
from stripscan.tools.orders import recipe_for


def test_the_preset_is_valid():
    assert len(lane_configs(load_config("lanes"))) == 3


def test_a_lane_has_the_shared_keys_then_its_file_then_its_own(tmp_path):
    (tmp_path / "own.toml").write_text("[recipe]\njoin_px = 10\nmin_area_px = 7\n")
    (tmp_path / "line.toml").write_text(
        '[recipe]\njoin_px = 5\nsensitivity = 2\n[plc]\nserve = "modbus://127.0.0.1"\n'
        '[[lanes]]\nname = "a"\nconfig = "own.toml"\nsource.path = "a.npy"\nrecipe.min_area_px = 9\n'
    )
    (lane,) = lane_configs(load_config(tmp_path / "line.toml"))
    assert (lane.recipe.sensitivity, lane.recipe.join_px, lane.recipe.min_area_px) == (2, 10, 9)
    assert (lane.camera.name, lane.source.path) == ("a", str(tmp_path / "a.npy"))
    assert (lane.output.bind, lane.plc.addresses) == ("", [])


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"name": "a"}, "used twice"),
        ({"name": "camera"}, "used twice"),
        ({"name": ""}, "needs a name"),
        ({"source": {}}, "nothing to inspect"),
        ({"source": {"path": "b.npy"}}, "mix a camera and a file"),
        ({"source": {"path": "genicam:A"}}, "a camera of its own"),
        ({"recipe": {"mm_per_col": 0.3}}, "same scale"),
        ({"camera": {"bufer_s": 1}}, "lane 'b'.*did you mean buffer_s"),
    ],
)
def test_a_wrong_lane_is_refused(second, words):
    lanes = [{"name": "a", "source": {"path": "genicam:A"}}, {"name": "b", "source": {"path": "genicam:B"}} | second]
    with pytest.raises(UserError, match=words):
        lane_configs(load_config(overrides={"lanes": lanes}))


@pytest.mark.parametrize(
    ("camera", "mm_per_row"),
    [
        ({"features": [["AcquisitionLineRate", 10_000]]}, 0.5),
        ({"features": [["AcquisitionLineRate", 10_000], ["TriggerMode", "On"]]}, None),
        ({"features": [["AcquisitionLineRate", 10_000]], "encoder_chunk": "ChunkEncoderValue"}, None),
        ({}, None),
    ],
)
def test_a_line_speed_gives_the_scale_only_to_a_clocked_camera(tmp_path, camera, mm_per_row):
    (tmp_path / "thin.toml").write_text("[recipe]\njoin_px = 3\n")
    config = load_config(overrides={"source.path": "genicam:", "camera": camera, "output.recipes": tmp_path})
    recipe = recipe_for(StartCoil("1", line_speed_m_s=5), config, config.recipe)
    assert recipe.mm_per_row == mm_per_row
    assert recipe_for(StartCoil("2", "thin"), config, recipe).mm_per_row == mm_per_row
