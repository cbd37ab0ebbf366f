"""A simulated line-scan camera, seen through a real GenTL producer (producer.c), and the handle that works it.

    camera = Camera(tmp_path / "SN1", strip, line_rate_hz=20_000, loop=True, encoder=True)
    process = subprocess.Popen(["stripscan", "run", *camera.arguments])
    camera.wait_for_rows(5000)
    camera.drop(3)
    camera.halt()  # now camera.rows_sent is final

The strip starts to move when acquisition first starts, and then moves in real time whatever becomes of the acquiring
process. The folder's name is the serial number. Cameras in different folders are independent.
"""

import functools
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import genicam
import pytest
from harvesters.util.pfnc import dict_by_names

from tests.camera.features import camera_description, description
from tests.camera.line import DELIVER, DROP, ENDLESS, INCOMPLETE, Line
from tests.reference.pixel_formats import pack_rows

CODES = dict_by_names | {"Mono14p": 0x010E0104}
VIKY_CTI = Path(genicam.__file__).with_name("viky.cti")  # the independent camera, from the genicam wheel


@functools.cache
def _producer():
    if not shutil.which("cc"):
        pytest.skip("the test camera needs a C compiler, cc")
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "camera.cti"), Path(__file__).with_name("producer.c")
        # -Bsymbolic keeps the calls of one copy from landing in another that the process has loaded.
        flags = ["-O2", "-Wall", "-shared", "-fPIC", "-Wl,-Bsymbolic"]
        subprocess.run(["cc", *flags, "-o", library, source, "-ldl"], check=True)
        return library.read_bytes()


class Camera:
    """Serves ``strip``: grey, or RGB for a colour format, with values that fit the format's depth.

    ``encoder`` only decides whether `settings` and `arguments` make use of the encoder. Ids and counts start high, as
    in a camera that has been on for a while. ``id_limit=65535`` makes ids wrap as GigE's do, and ``ids_restart``
    makes them start again from 1 whenever acquisition does.
    """

    def __init__(
        self,
        folder,
        strip,
        *,
        line_rate_hz=20_000,
        height=100,
        pixel_format="Mono8",
        padding=0,
        loop=False,
        encoder=False,
        counts_per_row=4,
        first_count=10**9,
        first_id=10**7,
        id_limit=0,
        ids_restart=False,
    ):
        folder = Path(folder).resolve()
        folder.mkdir(parents=True)
        self.source, self.cti = f"genicam:{folder.name}", folder / "camera.cti"
        self.cti.write_bytes(_producer())
        rows = pack_rows(strip, pixel_format, padding)
        rows.tofile(folder / "strip")
        (folder / "camera.xml").write_text(camera_description(pixel_format, CODES[pixel_format]))
        (folder / "module.xml").write_text(description())
        self._line = Line(
            folder / "line",
            end=ENDLESS if loop else len(strip),
            width=strip.shape[1],
            height=height,
            pixel_format=CODES[pixel_format],
            stride=rows.shape[1],
            padding=padding,
            strip_rows=len(strip),
            rate_hz=round(line_rate_hz),
            id_offset=first_id - 1,
            id_limit=id_limit,
            ids_restart=ids_restart,
            count_offset=first_count,
            counts_per_row=counts_per_row,
        )
        self._shared = self._line.shared
        #: The `camera` section of a config for this camera.
        self.settings = {"cti": str(self.cti)}
        if encoder:
            self.settings |= {
                "features": [["ChunkModeActive", True]],
                "encoder_chunk": "ChunkEncoderValue",
                "counts_per_row": counts_per_row,
            }

    @property
    def arguments(self):
        """What follows `stripscan run`."""
        return [self.source, *(f"--set=camera.{key}={json.dumps(value)}" for key, value in self.settings.items())]

    @property
    def started(self):
        return bool(self._shared.origin_ns)

    @property
    def rows_sent(self):
        """The rows of steel that finished frames have covered, delivered or not; each counts once."""
        return self._line.furthest()

    def row_sent_ns(self, row):
        """time.monotonic_ns() when the frame with this row was finished, if the line has never stopped."""
        shared = self._shared
        return shared.origin_ns + int((row // shared.height + 1) * shared.height * 1e9 / shared.rate_hz)

    def wait_for_rows(self, rows, timeout_s=120):
        deadline_s = time.monotonic() + timeout_s
        while self.rows_sent < rows:
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"the camera sent {self.rows_sent} rows of {rows}")
            time.sleep(0.005)

    # Each of the next five replaces whatever an earlier one still had to do.

    def drop(self, frames=1):
        """Run forwards, losing the next frames without a trace."""
        self._spoil(frames, DROP)

    def incomplete(self, frames=1):
        """Run forwards, delivering the next frames half filled and flagged."""
        self._spoil(frames, INCOMPLETE)

    def halt(self, *, short_frame=True):
        """Stop the line at once, which ends the frame short, or else at the end of the frame.

        Ids cannot tell how short a frame was that nobody received; only the encoder can.
        """
        self._line.plan(finish_frame=not short_frame)
        while (now := self._line.now())[1] < self._shared.leg[now[0]].rows:
            time.sleep(0.001)

    def resume(self, line_rate_hz=None):
        """Run forwards, at a new rate if one is given."""
        self._shared.rate_hz = round(line_rate_hz or self._shared.rate_hz)
        self._line.plan((1, ENDLESS, DELIVER), finish_frame=True)

    def reverse(self, rows):
        """Run backwards by this many rows, still sending frames, and then forwards again."""
        self._line.plan((-1, rows, DELIVER), (1, ENDLESS, DELIVER), finish_frame=False)

    def unplug(self):
        """Take the camera away. A connection that was open stays dead for good."""
        self._shared.plug |= 1

    def replug(self, *, lose_ids=False, lose_encoder=False):
        self.unplug()
        self._line.reset_counters(ids=lose_ids, encoder=lose_encoder)
        self._shared.plug += 1

    def _spoil(self, frames, fate):
        self._line.plan((1, frames * self._shared.height, fate), (1, ENDLESS, DELIVER), finish_frame=True)
