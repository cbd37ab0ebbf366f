"""Video files. Decoders conceal damage, so every sign of it is collected and becomes a gap."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, VideoReformatter

from stripscan.stages.acquire.decoding import THREADED_CODECS, Video, decode, opened
from stripscan.stages.acquire.frames import Frame, Picture, damage
from stripscan.stages.acquire.mapped import upright
from stripscan.stages.acquire.settings import Direction
from stripscan.stages.messages import Gap

PLANAR = {f"yuv{full}{chroma}p" for full in ("", "j") for chroma in ("420", "422", "444")}

Item = Picture | Frame | Gap | None


def read_video(path: Path, direction: Direction, *, colour: bool) -> Iterator[Item]:
    """Yield each frame, a gap for each damaged or missing stretch, and None while passing over one.

    A thread decodes a few frames ahead, so that the slowest serial step never waits for the others.
    """
    with (
        opened(path) as video,
        closing(_read(video, direction, colour)) as items,
        ThreadPoolExecutor(1, "decoder") as decoder,
    ):
        ahead = 2 * video.frames_ahead  # a frame is two items
        coming = deque(decoder.submit(list, islice(items, 1)) for _ in range(ahead))
        while taken := coming.popleft().result():
            coming.append(decoder.submit(list, islice(items, 1)))
            yield taken[0]


def _read(video: Video, direction: Direction, colour: bool) -> Generator[Item, None, None]:
    path, codec = video.path, video.stream.codec_context
    height = codec.width if direction in ("right", "left") else codec.height
    rows = video.stream.frames * height or None
    reformatter = VideoReformatter()
    number = 1
    for item in _quickly_while_sound(video):
        if item is None:
            yield None
            continue
        yield Picture(f"{path.stem}#{number}", rows)
        if isinstance(item, av.VideoFrame):
            frame = _convert(item, reformatter, colour)
            yield Frame(upright(frame.pixels, direction), frame.white)
            number += 1
        else:
            yield damage(item * height, f"{path} is damaged or cut short at frame {number}")
            number += item


def _quickly_while_sound(video: Video) -> Iterator[av.VideoFrame | int | None]:
    """Decode on every core until the first sign of damage, and then again on one, which can tell where it lies."""
    if video.stream.codec_context.name not in THREADED_CODECS:
        yield from _frames_and_losses(video, threaded=False)
        return
    given = 0
    for item in _frames_and_losses(video, threaded=True):
        if not isinstance(item, av.VideoFrame):
            break
        yield item
        given += 1
    else:
        return
    with opened(video.path) as again:
        for item in _frames_and_losses(again, threaded=False):
            repeated = given > 0 and isinstance(item, av.VideoFrame)
            given -= repeated
            yield None if repeated else item


def _frames_and_losses(video: Video, *, threaded: bool) -> Iterator[av.VideoFrame | int | None]:
    """Yield the sound frames and, between them, the number lost. After damage, none is sound until a key frame."""
    stream = video.stream
    rate = float(stream.guessed_rate or stream.average_rate or 25)
    due_s = float((stream.start_time or 0) * (stream.time_base or 0))  # when the next frame should be shown
    end_s = _header_end_s(video.container, stream, due_s)
    damaged, damaged_pts, passed_over, packets = False, None, 0, 0
    for packet, frames, failed in decode(video, threaded=threaded):
        packets += bool(packet and packet.size)
        if failed or any(frame.is_corrupt for frame in frames):
            damaged, damaged_pts = True, packet.pts if packet else None
        for frame in frames:
            # Frames leave the decoder late, so a key frame may be older than the damage.
            later = damaged_pts is None or frame.pts is None or frame.pts > damaged_pts
            if damaged and (failed or frame.is_corrupt or not (frame.key_frame and later)):
                passed_over += 1
                yield None
                continue
            time_s = due_s + passed_over / rate if frame.pts is None else frame.time
            if damaged:
                yield max(round((time_s - due_s) * rate), passed_over, 1)
                damaged, passed_over = False, 0
            due_s = time_s + (
                float(frame.duration * frame.time_base) if frame.duration and frame.time_base else 1 / rate
            )
            yield frame
    missing = stream.frames - packets if stream.frames and not damaged else round((end_s - due_s) * rate)
    if damaged or missing > 0:
        yield max(missing, passed_over, 1)


def _header_end_s(container: InputContainer, stream: av.VideoStream, start_s: float) -> float:
    """When the header says that the video ends; 0 if it does not say. A sound track may last longer."""
    if stream.frames and stream.average_rate:
        return start_s + float(stream.frames / stream.average_rate)
    try:
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))  # Matroska's tag
    except (KeyError, ValueError):
        return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    return 3600 * hours + 60 * minutes + seconds


def _convert(frame: av.VideoFrame, reformatter: VideoReformatter, colour: bool) -> Frame:
    form = frame.format
    bits = form.components[0].bits
    if form.name in ("gray", "gray10le", "gray12le", "gray14le", "gray16le"):
        return Frame(frame.to_ndarray(), 2**bits - 1 if bits < 16 else None)
    plane: Any = frame.planes[0]
    if form.name in PLANAR and plane.line_size > 0 and not colour:  # the grey is there, and FFmpeg's scaler is slow
        luma = np.frombuffer(plane, np.uint8).reshape(frame.height, -1)[:, : frame.width]
        full = form.name.startswith("yuvj") or frame.color_range == ColorRange.JPEG
        return Frame(luma if full else cv2.addWeighted(luma, 255 / 219, luma, 0, -16 * 255 / 219))
    # RGB goes to grey by the same formula as an image does.
    if form.is_rgb or form.has_palette or (colour and len(form.components) >= 3):
        target = "rgb24" if bits <= 8 else "rgb48le"
    else:
        target = "gray" if bits <= 8 else "gray16le"
    converted = reformatter.reformat(frame, format=target, dst_color_range=ColorRange.JPEG, threads=1)
    return Frame(converted.to_ndarray(), 65535 if 8 < bits < 16 else None)
