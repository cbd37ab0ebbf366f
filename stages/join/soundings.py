"""How far each camera had counted, and when. This alone shows that one has missed rows: an order reaches the lanes at
different times, and so do their results, but the computer's clock is the same for all."""

from collections.abc import Sequence

import numpy as np

from stripscan.pipeline.stage import Message

KEPT = 1000  # a few seconds' worth, which outlasts the stall of another lane
NONE = np.empty((0, 4), np.int64)


class Soundings(Message, kw_only=True):
    """It passes every stage by. Each entry is (from_ns, to_ns, least, most): at a moment between those two times,
    that many rows of the coil had passed the camera."""

    entries: list[tuple[int, int, int, int]]
    afresh: bool = False  # the camera has since declared rows lost, so earlier entries fell short


def extended(known: np.ndarray, news: Soundings, row_shift: int) -> np.ndarray:
    entries = np.array(news.entries, np.int64).reshape(-1, 4) + np.array([0, 0, row_shift, row_shift])
    return np.concatenate([NONE if news.afresh else known, entries])[-KEPT:]


def proven_lags(lanes: Sequence[np.ndarray]) -> list[int]:
    """The rows by which each lane is surely behind: another had counted that many more, and no later.

    Frames that were merely late arrive in the end, so only a lane's last two frames count, as far as others have told.
    """
    entries = np.concatenate([NONE, *lanes])
    _, to_ns, least, _ = entries[np.argsort(entries[:, 1])].T
    front = np.maximum.accumulate(least)
    lags = []
    for lane in lanes:
        from_ns, _, counted, most = lane.T
        told_ns = max((other[-1, 1] for other in lanes if other is not lane and len(other)), default=0)
        known = from_ns <= told_ns
        recent = counted >= np.max(counted - 2 * (most - counted), where=known, initial=-(2**62))
        earlier = np.searchsorted(to_ns, from_ns, side="right")
        lags.append(int(np.max(front[earlier - 1] - most, where=recent & (earlier > 0), initial=0)))
    return lags
