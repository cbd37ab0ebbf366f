"""Opening, setting up and decoding a camera, through unmodified harvesters."""

import fcntl
import signal

import numpy as np
import pytest

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.camera.device import Device
from stripscan.stages.acquire.camera.formats import FORMATS
from stripscan.stages.acquire.stage import Acquire
from stripscan.stages.messages import CoilStart
from stripscan.stages.recipe import Recipe
from stripscan.tools.cli import main
from tests.camera import VIKY_CTI, Camera
from tests.reference.pixel_formats import bayer_channels, parse
from tests.stages.acquire.support import assert_tiled, bands, configure, drain, gaps, joined, noise

needs_viky = pytest.mark.skipif(not VIKY_CTI.exists(), reason="this genicam wheel has no viky.cti")


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_bit_exact_with_padding_and_a_short_last_frame(tmp_path, name):
    layout, bits, _ = parse(name)
    strip = np.dstack([noise(50, 24, 2**bits - 1, seed) for seed in range(3)])
    strip = strip[..., 0] if layout == "Mono" else strip
    camera = Camera(tmp_path / "SN1", strip, pixel_format=name, padding=5, height=20)
    device = Device([camera.cti], "", configure(camera=camera.settings).camera)
    camera.wait_for_rows(50)
    frames = [shot.frame for shot in filter(None, (device.poll() for _ in range(20)))]
    device.close()
    assert [(len(frame.pixels), frame.white) for frame in frames] == [(rows, 2**bits - 1) for rows in (20, 20, 10)]
    pixels = np.concatenate([frame.pixels for frame in frames])
    if layout.startswith("Bayer"):
        sites = bayer_channels(layout, 50, 24)[..., None]
        pixels, strip = np.take_along_axis(pixels, sites, 2), np.take_along_axis(strip, sites, 2)
    np.testing.assert_array_equal(pixels, strip, strict=True)


@needs_viky
@pytest.mark.parametrize("pixel_format", ["RGBa8", "Mono8"])
def test_viky_is_chosen_by_serial_and_set_up(pixel_format):
    features = [["PixelFormat", pixel_format], ["Width", 320], ["Height", 150], ["AcquisitionFrameRate", 50]]
    messages = drain(
        Acquire(configure("genicam:1", camera={"cti": str(VIKY_CTI), "features": features}, duration_s=0.4))
    )
    assert_tiled(messages)
    rows = joined(messages)
    assert (rows.shape[1], len(rows) % 150, gaps(messages)) == (320, 0, [])
    assert rows.std() > 0
    assert all(band.live and band.white == 255 for band in bands(messages))


@needs_viky
def test_cameras_lists_those_on_the_search_path(tmp_path, monkeypatch, capsys):
    camera = Camera(tmp_path / "SN7", noise())
    monkeypatch.setenv("GENICAM_GENTL64_PATH", f"{VIKY_CTI.parent}:{camera.cti.parent}")
    assert main(["cameras"]) == 0
    sources = [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]]
    assert sources == ["genicam:0", "genicam:1", "genicam:2", "genicam:SN7"]


def test_a_missing_or_false_producer_says_where_to_get_one(tmp_path, monkeypatch):
    monkeypatch.delenv("GENICAM_GENTL64_PATH", raising=False)
    (tmp_path / "text.cti").write_text("not a library")
    for cti in (None, str(tmp_path / "absent.cti"), str(tmp_path / "text.cti")):
        with pytest.raises(UserError, match="camera maker's SDK"):
            Acquire(configure("genicam:", camera={"cti": cti})).read()


def test_a_camera_that_is_absent_misnamed_or_taken_is_refused(rig):
    line = rig()
    with pytest.raises(UserError, match=r"no camera has the serial SN2.*use SN1"):
        Acquire(configure("genicam:SN2", camera=line.camera.settings)).read()
    with (line.camera.cti.parent / "line").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # as the producer in another process would
        with pytest.raises(UserError, match="no other program has it open"):
            Acquire(line.config).read()
    line.camera.unplug()
    with pytest.raises(UserError, match="no camera was found"):
        line.source.read()


def test_the_camera_starts_at_the_first_read_and_leaves_sigint_alone(rig):
    line = rig()
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert not line.camera.started
        line.read_rows()
        assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGINT, handler)


def test_features_are_written_in_order(rig):
    features = [["Width", 64], ["TriggerSelector", "LineStart"], ["TriggerMode", "Off"], ["ExposureTime", 15]]
    line = rig(settings={"features": features})
    line.read_rows()
    assert line.finish_exactly() == {}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": [["TriggerMode", "Off"], ["TriggerSelector", "LineStart"]]}, "refused TriggerMode"),
        ({"features": [["GainRaw", 20]]}, "GainRaw reads 8 after writing 20"),
        ({"features": [["ExposureTim", 20]]}, "did you mean ExposureTime"),
        ({"features": [["ExposureTime", 1e6]]}, "refused ExposureTime.*1000"),
        ({"features": [["GainRaw", "high"]]}, "refused GainRaw = 'high'"),
        ({"features": [["TriggerSelector", "Line"]]}, "one of FrameStart, LineStart"),
        ({"features": [["Root", 1]]}, "Root cannot be 1"),
        ({"encoder_chunk": "ChunkShaft"}, "no feature ChunkShaft"),
        ({"encoder_chunk": "ChunkEncoderValue"}, "switch that chunk on"),
        ({"encoder_chunk": "ChunkEncoderValue", "features": [["ChunkModeActive", True]]}, "gives 4 counts a row"),
    ],
)
def test_a_wrong_setting_is_named_in_one_line(rig, settings, message):
    with pytest.raises(UserError, match=message) as error:
        rig(settings=settings).read_rows(10_000)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("settings", "mm_per_row"), [({}, 0.3), ({"mm_per_count": 0.025}, 0.1), ({"line_speed_m_s": 5}, 0.25)]
)
def test_the_scale_is_fixed_or_comes_from_the_encoder_or_the_speed(rig, settings, mm_per_row):
    line = rig(encoder=True, settings=settings, sections={"recipe": {"mm_per_row": 0.3}})
    line.read_rows()
    line.kill()
    line.command(CoilStart(coil="B", recipe=Recipe(mm_per_row=0.3)))
    line.spend(0.1)
    scales = {message.recipe.mm_per_row for message in line.finish() if hasattr(message, "recipe")}
    assert list(scales) == [pytest.approx(mm_per_row)]
