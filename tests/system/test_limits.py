"""Input past each limit of docs/limits.md, through the command, with too little memory to take it in."""

import json
import os
import resource
import shutil
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import zmq

from stripscan.stages.acquire import recording
from stripscan.stages.publish.requests import MAX_REQUEST_BYTES
from stripscan.tools.api import Client
from stripscan.tools.generate import Coil
from tests.system.running import PATIENCE_S, started, stripscan

CAP_BYTES = 1500 << 20  # of each process's address space
RUN = ["run", "--bind=", "--config=one-process"]
SMALL = np.full((8, 8), 128, np.uint8)


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))


def refusal(*arguments):
    done = stripscan(*arguments, status=1, preexec_fn=cap)
    (line,) = [line for line in done.stderr.splitlines() if "compiling kernels" not in line]
    return line


def claiming(columns, rows):
    """Write a small image whose header gives this size."""

    def write(path):
        data = bytearray(cv2.imencode(path.suffix, SMALL)[1])
        if path.suffix == ".png":
            data[16:24] = struct.pack(">II", columns, rows)
            data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
        elif path.suffix == ".bmp":
            data[18:26] = struct.pack("<ii", columns, rows)
        else:
            struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, rows, columns)
        path.write_bytes(data)

    return write


def tiff_claiming(**tags):
    def write(path):
        tifffile.imwrite(path, SMALL, compression="zlib", tile=(16, 16))
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for name, value in tags.items():
                tiff.pages[0].tags[name].overwrite(value, dtype=4)

    return write


def sparse(path):
    path.touch()
    os.truncate(path, 20 << 30)


def recording_claiming(path):
    path.mkdir()
    shutil.copy(Path(__file__).parents[1] / "samples/recording-v1" / recording.MANIFEST, path)
    record = recording.Rows(row0=0, shape=(2**30, 2**30), dtype="<u2", white=None, crc32=0)
    (path / "000000001.rows").write_bytes(recording.frame_record(record))


SOURCES = {
    "wide.npy": (lambda path: np.save(path, np.zeros((1, 32769), np.uint8)), "the limit is 32768"),
    "wide.png": (claiming(100_000, 20_000), "the limit is 32768"),
    "tall.png": (claiming(8, 1_000_001), "1,000,000 rows"),
    "large.bmp": (claiming(30_000, 900_000), "2,147,483,648 pixels"),
    "large.jpg": (claiming(30_000, 30_000), "250,000,000 pixels"),
    "allowed.png": (claiming(30_000, 70_000), "not enough memory"),
    "allowed.bmp": (claiming(30_000, 70_000), "not enough memory"),
    "channels.tif": (tiff_claiming(ImageWidth=3000, ImageLength=3000, SamplesPerPixel=60_000), "2,147,483,648 pixels"),
    "tile.tif": (tiff_claiming(TileWidth=2**20, TileLength=2**20), "2,147,483,648 pixels"),
    "cut.png": (lambda path: path.write_bytes(cv2.imencode(".png", SMALL)[1][:-20]), "damaged"),
    "file.png": (sparse, "2 GB"),
    "recording": (recording_claiming, "ends before its coil did"),
}


@pytest.fixture(scope="module")
def strip(tmp_path_factory):
    path = Coil(width=400, rows=600).save(tmp_path_factory.mktemp("strip") / "coil.npy")
    stripscan(*RUN, path)  # so that no capped run has to compile
    return path


def test_the_widest_strip_runs_under_the_cap(strip, tmp_path):
    done = stripscan(*RUN, Coil(width=32768, rows=200).save(tmp_path / "a.npy"), preexec_fn=cap)
    assert "200 of 200 rows inspected" in done.stderr


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_that_is_too_large(tmp_path, name):
    write, cause = SOURCES[name]
    write(tmp_path / name)
    assert cause in refusal(*RUN, tmp_path / name)


def test_a_config_or_model_that_is_too_large(strip, tmp_path):
    sparse(tmp_path / "large")
    assert "over 8 MB" in refusal(*RUN, strip, "--config", tmp_path / "large")
    assert "at most 16 MB" in refusal(*RUN, strip, "--model", tmp_path / "large")


def test_a_picture_or_mask_that_is_too_large_to_work_on(tmp_path):
    for part in "images", "masks":
        (tmp_path / part).mkdir()
    claiming(14_000, 14_000)(tmp_path / "masks/a.png")
    cv2.imwrite(tmp_path / "images/a.tif", SMALL)
    assert "a.png is too large" in refusal("evaluate", tmp_path)
    with tifffile.TiffWriter(tmp_path / "images/a.tif") as tiff:
        page = zlib.compress(bytes(4000 * 4000))
        for _ in range(200):
            tiff.write(iter([page]), shape=(4000, 4000), dtype="u1", compression="zlib", rowsperstrip=4000)
    assert "over 500,000,000 pixels" in refusal("evaluate", tmp_path)


def test_a_request_that_is_too_large_is_dropped_and_the_run_goes_on(strip, tmp_path):
    endpoint = f"ipc://{tmp_path}/e"
    with started("run", strip, "--bind", endpoint, "--line-rate=1", preexec_fn=cap), Client(endpoint) as client:
        next(client.events(timeout_s=PATIENCE_S))
        request = json.dumps({"type": "coil_start", "coil": "A"}).encode()
        with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
            socket.linger, socket.rcvtimeo = 0, PATIENCE_S * 1000
            with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
                socket.connect(f"{endpoint}.control")
                socket.send(request.ljust(MAX_REQUEST_BYTES + 1))
                assert monitor.poll(PATIENCE_S * 1000)
                socket.disable_monitor()
            socket.send(request.ljust(MAX_REQUEST_BYTES))
            assert json.loads(socket.recv())["ok"]
        assert "length <= 200" in refusal("send", endpoint, "--coil", "A" * 201)
