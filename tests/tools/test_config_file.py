from pathlib import Path

import pytest

from stripscan.pipeline.errors import UserError
from stripscan.tools.cli import parse
from stripscan.tools.config_file import config_from_arguments, load_config

PRESETS = sorted((Path(__file__).parents[2] / "configs").glob("*.toml"))


@pytest.mark.parametrize("preset", PRESETS, ids=lambda path: path.stem)
def test_every_preset_loads_by_name_and_changes_something(preset):
    assert load_config(preset.stem) == load_config(preset) != load_config()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[screen]\nenabeld = false", "unknown key screen.enabeld; did you mean enabled?"),
        ("[scren]\nenabled = false", "unknown key scren; did you mean screen?"),
        ("mm_per_col = 0.2", "unknown key mm_per_col; did you mean recipe.mm_per_col?"),
        ("[detector]\nname = 'DLSRD'", "detector.name cannot be 'DLSRD'; did you mean dlrsd?"),
        ("[[recipe.severity]]\nseverity = 'x'", "recipe.severity[0].severity cannot be 'x'; choose from"),
        ("[recipe]\nmm_per_col = '0,2'", "recipe.mm_per_col: expected float, got str"),
        ("[recipe]\nmm_per_col = -1", "recipe.mm_per_col: expected float > 0"),
        ("[recipe]\nmm_per_col = nan", "recipe.mm_per_col: expected float > 0"),
        ("[recipe]\nmm_per_col = inf", "recipe.mm_per_col"),
        ("[recipe]\nmin_area_mm2 = 4", "need the scale"),
        ("[recipe]\nmm_per_col = 0,2", "line 2"),
        ("[recipe]\nmm_per_col = '0.2'", "got str; write it without quotes"),
        ("[recipe]\nname\u00a0= 'a'", "retype the no-break space there"),
        ("[recipe]\nname = \u201ca\u201d", "retype the left double quotation mark there"),
        ('store.dir = "data\\mill"', "write a path with /"),
        ("", "is empty"),
        ("# Written by `stripscan calibrate`.\n# Learnt fr", "sets nothing"),
        ("[recipe]\n" + "\0" * 99, "zero bytes"),
        ("a." * 10**6 + "a = 1", "nested too deeply"),
        ("a = " + "[" * 10**4, "nested too deeply"),
        ("a." * 99 + "a = 1", "too many parts"),
        ("track.blocked_px = " + "9" * 30, "64 bits"),
        ("track.blocked_px = " + "9" * 5000, "not valid TOML"),
    ],
    ids=range(23),
)
def test_a_mistake_names_the_file_the_key_and_the_nearest_choice(tmp_path, text, expected):
    (tmp_path / "line.toml").write_text(text, "utf-8")
    with pytest.raises(UserError) as refusal:
        load_config("one-process", tmp_path / "line.toml", "process-per-stage")
    assert str(refusal.value).startswith(str(tmp_path / "line.toml"))
    assert expected in str(refusal.value)


def test_flags_beat_set_which_beats_files_and_paths_start_from_the_file(tmp_path):
    (tmp_path / "a.toml").write_text("store.dir = 'here'\nsource = {coil = 'A', line_rate_hz = 1, duration_s = 1}")
    words = ["run", "--coil", "0042", "--set", "source.coil=B", "--set", "source.duration_s=2.5", "--no-screen"]
    config = config_from_arguments(parse([*words, "--config", str(tmp_path / "a.toml")]))
    assert (config.source.coil, config.source.duration_s, config.source.line_rate_hz) == ("0042", 2.5, 1)
    assert (config.store.dir, config.screen.enabled) == (str(tmp_path / "here"), False)
    with pytest.raises(UserError, match=r"^--line-rate: source\.line_rate_hz: expected float"):
        config_from_arguments(parse(["run", "--line-rate", "fast"]))


def test_a_replay_with_the_cameras_config_leaves_the_plant_alone(tmp_path):
    text = "source.path = 'genicam:'\nplc.serve = 'modbus://127.0.0.1:5020'\nmqtt.broker = 'mqtt://127.0.0.1:1'\n"
    (tmp_path / "line.toml").write_text(text + "store.dir = 's'\noutput.events = 'e'\nrecipe.join_px = 9")
    arguments = parse(["run", "--config", str(tmp_path / "line.toml"), "--summary=mine"])
    replay, live = (config_from_arguments(arguments, {"source.path": path}) for path in ("a.npy", "genicam:SN1"))
    assert all([live.plc.addresses, live.mqtt.broker, live.store.dir, live.output.events])
    assert not any([replay.plc.addresses, replay.mqtt.broker, replay.store.dir, replay.output.events])
    assert (replay.recipe.join_px, replay.output.summary) == (9, "mine")


def test_a_class_that_the_model_lacks_is_refused():
    model = Path(__file__).parents[1] / "samples/net-v1.model"
    with pytest.raises(UserError, match="'scrach', which the model lacks"):
        load_config(overrides={"detector.model": model, "recipe.severity": [{"classes": ["scrach"]}]})
