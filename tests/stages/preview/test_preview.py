import base64
import json
import os
from contextlib import closing

import cv2
import numpy as np
import pytest

from stripscan.stages.config import Config
from stripscan.stages.messages import TILE, Band, CoilStart
from stripscan.stages.preview.mailbox import Mailbox
from stripscan.stages.preview.measures import measure
from stripscan.stages.preview.stage import FRAME_S, Preview
from stripscan.stages.publish.settings import StoreSettings
from stripscan.stages.recipe import Recipe
from stripscan.stages.track.messages import Tracked
from tests.system.running import wait_until


def tracked(row0, pixels, white=255):
    band = Band(row0=row0, rows=len(pixels), pixels=pixels, above=0, below=0, white=white, recipe=Recipe())
    return Tracked(row0=row0, rows=len(pixels), band=band, surface=None)


def play(store, strip, white=255):
    with closing(Preview(Config(store=StoreSettings(dir=str(store))))) as stage:
        stage.process(CoilStart(coil="C1", recipe=Recipe()))
        for row0 in range(0, len(strip), TILE):
            message = tracked(row0, strip[row0 : row0 + TILE], white)
            assert stage.process(message) is message


@pytest.mark.parametrize(("width", "white"), [(2048, 255), (3001, 4095), (1, 255)])
def test_the_picture_shows_a_patch_where_it_is(tmp_path, width, white):
    strip = np.full((1400, width), white // 2, np.uint8 if white == 255 else np.uint16)
    strip[600:900, width // 4 : width // 2 + 1] = 0
    mailbox = Mailbox(tmp_path, "camera")
    mailbox.ask(60)
    play(tmp_path, strip, white)
    preview = json.loads(mailbox.get())
    still = preview["still"]
    picture = cv2.imdecode(np.frombuffer(base64.b64decode(still["jpeg"]), np.uint8), cv2.IMREAD_GRAYSCALE)
    cols, rows = np.multiply(np.nonzero(picture < 64), still["step"])
    found = rows.min() + still["row0"], rows.max() + still["row0"], cols.min(), cols.max()
    assert found == pytest.approx((600, 899, width // 4, width // 2), abs=still["step"])
    assert (preview["coil"], np.median(picture)) == ("C1", pytest.approx(127, abs=2))


def test_nothing_is_written_unless_a_console_is_asking(tmp_path):
    play(tmp_path, np.zeros((400, 64), np.uint8))
    assert not list(tmp_path.iterdir())
    mailbox = Mailbox(tmp_path, "camera")
    mailbox.ask(-1)
    play(tmp_path, np.zeros((400, 64), np.uint8))
    assert mailbox.get() is None


def test_a_console_that_comes_later_is_served(tmp_path):
    mailbox = Mailbox(tmp_path, "camera")
    with closing(Preview(Config(store=StoreSettings(dir=str(tmp_path))))) as stage:
        mailbox.ask(60)
        wait_until(lambda: stage.process(tracked(0, np.zeros((TILE, 64), np.uint8))) and mailbox.get(), 50 * FRAME_S)


@pytest.mark.parametrize("spoil", [os.mkdir, os.mkfifo], ids=["failing", "hanging"])
def test_a_bad_disk_does_not_hold_up_the_bands(tmp_path, spoil):
    mailbox = Mailbox(tmp_path, "camera")
    mailbox.ask(60)
    (request,) = tmp_path.glob("live/*")
    spoil(request.with_suffix(".preview"))
    play(tmp_path, np.zeros((1000, 64), np.uint8))


def test_a_half_written_preview_is_not_read(tmp_path):
    mailbox = Mailbox(tmp_path, "camera")
    mailbox.ask(60)
    mailbox.put(b"a long first preview")
    mailbox.put(b"second")
    assert mailbox.get() == b"second"
    (path,) = tmp_path.glob("live/*.preview")
    path.write_bytes(path.read_bytes().replace(b"second", b"secXXX"))
    assert mailbox.get() is None


def test_measures_are_of_the_strip_and_not_of_what_is_beside_it():
    pixels = np.full((TILE, 1600), 255, np.uint8)
    pixels[:, 400:800], pixels[:, 800:1200] = 51, 102
    measures = measure(pixels, 255, (400.0, 1200.0))
    assert (measures.level, measures.saturated, measures.evenness) == (pytest.approx(0.3), 0, 0.5)
    assert measures.focus == [None, None, 0, 0, 0, 0, None, None]
    assert measures.mean[::64] == [1, 0.2, 0.4, 1]
    assert measure(pixels, 255, (None, None)).saturated == 0.5


def test_focus_falls_with_blur_and_not_with_light():
    sharp = np.random.default_rng(0).normal(2000, 200, (TILE, 1024))

    def focus(pixels):
        return np.mean(measure(pixels.astype(np.uint16), 4095, (None, None)).focus)

    assert focus(sharp) > 2 * focus(cv2.GaussianBlur(sharp, (0, 0), 1)) > 4 * focus(cv2.GaussianBlur(sharp, (0, 0), 3))
    assert focus(sharp / 3) == pytest.approx(focus(sharp), rel=0.02)
