"""FFmpeg's decoders, run so that they tell of the damage that they would conceal."""

import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple, TypeAlias

import av
import av.logging
from av.container import InputContainer

from stripscan.pipeline.errors import UserError

TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}  # FFmpeg would play a text file as a film of its text
THREADED_CODECS = {"h264", "ffv1", "mjpeg"}  # those known to show with threads all the damage that they show without
AHEAD_FRAMES, AHEAD_PX = 4, 2**24
_QUANTISERS, _SCAN = b"\xff\xdb", b"\xff\xda"  # JPEG markers

Packet: TypeAlias = "av.Packet[av.VideoStream]"
Pending: TypeAlias = tuple[Packet, Callable[[], list[av.VideoFrame]]]  # a packet, and how to get its frames


class Video(NamedTuple):
    path: Path
    container: InputContainer
    stream: av.VideoStream

    @property
    def frames_ahead(self) -> int:
        """How many frames each step may have in hand, so that large ones do not fill the memory."""
        return min(AHEAD_PX // max(self.stream.width * self.stream.height, 1) + 1, AHEAD_FRAMES)


class _OutOfTurnError(Exception):
    """A packet needs those before it."""


class _ThreadLog(logging.Handler):
    """Counts what FFmpeg says on other threads.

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


@contextmanager
def opened(path: Path) -> Iterator[Video]:
    refusal = UserError(f"{path} is not a readable video, image or .npy file (a cut-off MP4 is not); give a whole one")
    try:
        container = av.open(f"file:{path}", options={"protocol_whitelist": "file"}, metadata_errors="replace")
    except av.FFmpegError:
        raise refusal from None
    with container:
        stream = container.streams.video[0] if container.streams.video else None
        if stream is None or stream.codec_context is None or stream.codec_context.name in TEXT_CODECS:
            raise refusal
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", 1
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
        yield Video(path, container, stream)


def decode(video: Video, *, threaded: bool) -> Iterator[tuple["Packet | None", list[av.VideoFrame], bool]]:
    """Yield each packet, its frames, and whether reading or decoding it failed.

    With threads, a failure may be that of a later packet, or of another file, or only mean that threads will not do.
    """
    heard, jpeg = _LOG.records, video.stream.codec_context.name == "mjpeg"
    video.stream.codec_context.thread_count = 0 if threaded else 1
    if threaded and jpeg:
        pending = _side_by_side(video)
    else:
        pending = ((packet, packet.decode) for packet in video.container.demux(video.stream))
    with closing(pending):
        while True:
            packet, frames, failed = None, [], False
            with av.logging.Capture() as log:
                try:
                    packet, result = next(pending)
                    frames = result()
                except StopIteration:
                    return
                except (av.FFmpegError, _OutOfTurnError):
                    failed = True
            failed |= any(level <= av.logging.ERROR for level, _, _ in log) or (threaded and _LOG.records != heard)
            if jpeg and packet and frames:  # with no scan, FFmpeg hands out the pixels of an earlier frame
                failed |= _SCAN not in bytes(packet)
            yield packet, frames, failed or bool(packet and packet.is_corrupt)


def _side_by_side(video: Video) -> Generator[Pending, None, None]:
    """FFmpeg has no threads for MJPEG, so several decoders take turns, for as long as each frame stands alone."""
    with ExitStack() as stack:
        decoders = [
            (stack.enter_context(opened(video.path)).stream, stack.enter_context(ThreadPoolExecutor(1, "jpeg")))
            for _ in range(min(len(os.sched_getaffinity(0)), video.frames_ahead))
        ]
        coming: deque[Pending] = deque()
        for packet, (stream, thread) in zip(video.container.demux(video.stream), cycle(decoders)):
            if packet.dts is None and not packet.size:  # the end
                break
            if _QUANTISERS not in bytes(packet):  # the wrong ones would not even be an error
                raise _OutOfTurnError
            coming.append((packet, thread.submit(_whole_frame, stream, packet).result))
            if len(coming) >= video.frames_ahead:
                yield coming.popleft()
        yield from coming


def _whole_frame(stream: av.VideoStream, packet: Packet) -> list[av.VideoFrame]:
    if not (frames := stream.codec_context.decode(packet)):  # it was one field of two
        raise _OutOfTurnError
    return frames
