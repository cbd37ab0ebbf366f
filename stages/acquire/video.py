"""Video files. Decoders conceal damage, so every sign of it is collected and becomes a gap."""

import logging
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import av
import av.logging
from av.container import InputContainer
from av.video.reformatter import ColorRange, VideoReformatter

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.frames import Frame, Picture, damage
from stripscan.stages.acquire.mapped import upright
from stripscan.stages.acquire.settings import Direction
from stripscan.stages.messages import Gap

TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}  # FFmpeg would play a text file as a film of its text
THREADED_CODECS = {"h264", "ffv1"}  # those known to show with threads all the damage that they show without
AHEAD = 8  # items, two to a frame

Item = Picture | Frame | Gap | None


class _ThreadLog(logging.Handler):
    """Counts what FFmpeg's own threads say.

    Only its log tells of a wrong FFV1 checksum, of a stretch of Matroska skipped and, with threads, of H.264 concealed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.records = 0
        av.logging.set_level(av.logging.INFO)
        av.logging.set_skip_repeated(False)
        logger = logging.getLogger("libav")
        logger.setLevel(logging.INFO)
        logger.addHandler(self)
        logger.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        self.records += 1


_LOG = _ThreadLog()


def read_video(path: Path, direction: Direction, *, colour: bool) -> Iterator[Item]:
    """Yield each frame, a gap for each damaged or missing stretch, and None while passing over one.

    A thread decodes a few frames ahead, so that the slowest serial step never waits for the others.
    """
    with closing(_read(path, direction, colour)) as items, ThreadPoolExecutor(1, "decoder") as decoder:
        coming = deque(decoder.submit(list, islice(items, 1)) for _ in range(AHEAD))
        while taken := coming.popleft().result():
            coming.append(decoder.submit(list, islice(items, 1)))
            yield taken[0]


def _read(path: Path, direction: Direction, colour: bool) -> Generator[Item, None, None]:
    with _opened(path) as (_, stream):
        height = stream.codec_context.width if direction in ("right", "left") else stream.codec_context.height
        rows = stream.frames * height or None
    reformatter = VideoReformatter()
    number = 1
    for item in _quickly_while_sound(path):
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


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    refusal = UserError(f"{path} is not a readable video, image or .npy file (a cut-off MP4 is not); give a whole one")
    try:
        container = av.open(f"file:{path}", options={"protocol_whitelist": "file"}, metadata_errors="replace")
    except av.FFmpegError:
        raise refusal from None
    with container:
        stream = container.streams.video[0] if container.streams.video else None
        if stream is None or stream.codec_context is None or stream.codec_context.name in TEXT_CODECS:
            raise refusal
        yield container, stream


def _quickly_while_sound(path: Path) -> Iterator[av.VideoFrame | int | None]:
    """Decode on every core until the first sign of damage, and then again on one, which can tell where it lies."""
    given = 0
    with _opened(path) as (container, stream):
        if stream.codec_context.name not in THREADED_CODECS:
            yield from _frames_and_losses(container, stream, threaded=False)
            return
        for item in _frames_and_losses(container, stream, threaded=True):
            if not isinstance(item, av.VideoFrame):
                break
            yield item
            given += 1
        else:
            return
    with _opened(path) as opened:
        for item in _frames_and_losses(*opened, threaded=False):
            repeated = given > 0 and isinstance(item, av.VideoFrame)
            given -= repeated
            yield None if repeated else item


def _frames_and_losses(
    container: InputContainer, stream: av.VideoStream, *, threaded: bool
) -> Iterator[av.VideoFrame | int | None]:
    """Yield the sound frames and, between them, the number lost. After damage, none is sound until a key frame."""
    rate = float(stream.guessed_rate or stream.average_rate or 25)
    due_s = float((stream.start_time or 0) * (stream.time_base or 0))  # when the next frame should be shown
    end_s = _header_end_s(container, stream, due_s)
    damaged, damaged_pts, passed_over, packets = False, None, 0, 0
    for packet, frames, failed in _decode(container, stream, threaded):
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


def _decode(
    container: InputContainer, stream: av.VideoStream, threaded: bool
) -> Iterator[tuple["av.Packet[av.VideoStream] | None", list[av.VideoFrame], bool]]:
    """Yield each packet, its frames, and whether reading or decoding it failed.

    With threads, a failure may be that of a later packet, or of another file.
    """
    heard = _LOG.records
    stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", 0 if threaded else 1
    stream.codec_context.options = {"err_detect": "crccheck+explode"}
    packets = container.demux(stream)
    while True:
        packet, frames, failed = None, [], False
        with av.logging.Capture() as log:
            try:
                packet = next(packets)
                frames = packet.decode()
            except StopIteration:
                return
            except av.FFmpegError:
                failed = True
        failed |= any(level <= av.logging.ERROR for level, _, _ in log) or (threaded and _LOG.records != heard)
        yield packet, frames, failed or bool(packet and packet.is_corrupt)


def _convert(frame: av.VideoFrame, reformatter: VideoReformatter, colour: bool) -> Frame:
    form = frame.format
    bits = form.components[0].bits
    if form.name in ("gray", "gray10le", "gray12le", "gray14le", "gray16le"):
        return Frame(frame.to_ndarray(), 2**bits - 1 if bits < 16 else None)
    # RGB goes to grey by the same formula as an image does.
    if form.is_rgb or form.has_palette or (colour and len(form.components) >= 3):
        target = "rgb24" if bits <= 8 else "rgb48le"
    else:
        target = "gray" if bits <= 8 else "gray16le"
    converted = reformatter.reformat(frame, format=target, dst_color_range=ColorRange.JPEG, threads=1)
    return Frame(converted.to_ndarray(), 65535 if 8 < bits < 16 else None)
