"""Places a camera's frames along the strip, so that each row of steel is passed on once or declared a gap.

Positions are in rows. The distance between two frames comes from the encoder, else the frame ids, else the clock.
"""

import math

from msgspec import Struct

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.frames import Frame
from stripscan.stages.acquire.settings import CameraSettings
from stripscan.stages.messages import Gap, GapCause

GIGE_IDS = 65535  # they run from 1 to this
JITTER_ROWS = 2  # in a distance, since the encoder is latched a little before or after each line trigger
LONGEST_STALL_S = 15  # frames are stamped when fetched, which can be this late before the process counts as hung
RATE_MEMORY_S = 2
ODD_FRAMES = 8  # this many in a row that contradict the encoder, or that nothing counts, are no accident

DETAILS: dict[GapCause, str] = {
    "lost_frames": "frames were lost; check the link and the line trigger, or raise camera.buffer_s",
    "incomplete_frame": "frames arrived incomplete; check the cable, the packet size and the receive buffers",
    "camera_offline": "the camera was away; check its cable and power",
    "crash": "the acquiring process was restarted; see the log",
}


class Shot(Struct):
    """What one buffer held."""

    frame: Frame | None  # None if incomplete
    frame_id: int | None
    count: int | None  # the encoder's, at the first row
    time_s: float


class Reading(Struct):
    """All that an odometer knows, which outlives its process."""

    time_s: float = 0  # of the last frame, like the next four
    frame_id: int | None = None
    count: int | None = None
    position: int = 0
    rows: int = 0
    mark: int = 0  # the steel before this is accounted for
    height: int = 1  # of a full frame
    recent_rows: float = 0  # these two fade together; their ratio is the line rate
    recent_s: float = 0.05
    paused: bool = False
    joined: bool = False  # the mark is where the camera's latest frame ended
    broken: bool = False  # the camera was closed since the last frame, so its counters may have been reset
    encoder_proven: bool = False
    cause: GapCause = "lost_frames"  # of the next hole
    estimated: bool = False  # and whether its length is a guess

    @property
    def rate_hz(self) -> float:
        return self.recent_rows / self.recent_s


class Odometer:
    """With an encoder, a frame is held until the next count shows that the strip ran forwards throughout it."""

    def __init__(self, settings: CameraSettings, reading: Reading) -> None:
        self.reading = reading
        self._counts_per_row, self._modulus = settings.counts_per_row, 2**settings.encoder_bits
        self._held: Frame | None = None
        self._forwards = True
        self._incomplete = self._odd = 0
        self._frame_s: float | None = None
        self._after_pause = False

    def interrupt(self, cause: GapCause) -> None:
        """Note that the camera has been closed."""
        if not self.reading.broken or cause == "camera_offline":
            self.reading.cause = cause
        self.reading.broken, self.reading.joined = True, False

    def place(self, shot: Shot) -> list[Frame | Gap]:
        """Take a frame; return the new steel and the holes that are now certain."""
        last = self.reading
        if shot.frame is None:
            return self._count_incomplete()
        if shot.count is None:
            self._require_ids(shot.frame_id)
        rows, elapsed_s = len(shot.frame.pixels), shot.time_s - last.time_s
        step, estimated = self._step_by_ids(shot, elapsed_s)
        items: list[Frame | Gap] = []
        counted = self._step_by_encoder(shot.count, elapsed_s, step)
        if counted is None:
            items += self._release(self._forwards)
            step = max(step, last.mark - last.position + estimated)  # with no encoder, steel is never taken as seen
            self._forwards = True
        else:
            if not last.rows:
                step, counted = self._after_stop(step, counted)
            # Any less than was imaged, lost frames included, and the strip may have turned in the held frame.
            if estimated and abs(counted - step) <= self._jitter_rows:
                step = counted  # the difference is the clock's error, not the encoder's jitter
            self._forwards, estimated = counted >= step - self._jitter_rows, False
            if abs(counted - step) > self._jitter_rows:
                items += self._doubt(counted, step)
                step = counted
            else:
                self._odd, last.encoder_proven = 0, last.encoder_proven or step > self._jitter_rows
            items += self._release(self._forwards)
        self._measure_rate(max(abs(step), rows), shot.time_s)
        self._blame_incomplete()
        last.time_s, last.frame_id, last.count = shot.time_s, shot.frame_id, shot.count
        last.position, last.rows, last.estimated = last.position + step, rows, estimated
        last.paused = last.broken = last.joined = False
        self._held, self._incomplete = shot.frame, 0
        if shot.count is None:
            items += self._release(True)
        elif last.position - last.mark > last.height:
            items += self._hole(last.position)
        return items

    def release(self, count: int | None, now_s: float) -> list[Frame | Gap]:
        """No frame will follow soon: decide on the held one by the encoder's present count, if that is known."""
        last = self.reading
        counted = self._step_by_encoder(count, now_s - last.time_s, last.rows + last.height)
        return self._release(self._forwards if counted is None else counted >= last.rows - self._jitter_rows)

    def pause(self, count: int | None, now_s: float) -> list[Frame | Gap]:
        """The line stands still: also declare the rows that are known to have passed without arriving."""
        last = self.reading
        items = self.release(count, now_s)
        counted = self._step_by_encoder(count, now_s - last.time_s, last.rows + last.height)
        self._blame_incomplete()
        if counted is not None and last.count is not None:
            # The camera may be keeping the start of a frame until the line moves again.
            if last.broken or self._incomplete or last.position + counted - last.mark >= last.height:
                items += self._hole(last.position + counted)
            last.count += round(counted * self._counts_per_row)
            last.position, last.rows, last.time_s = last.position + counted, 0, now_s
            last.frame_id, last.broken, self._incomplete = None, False, 0
        elif not last.broken:
            last.estimated = True  # the last frame before a stop is often short
            items += self._hole(last.position + last.rows + self._incomplete * last.height)
            last.time_s, last.estimated = now_s, False
        last.paused = not last.broken or last.paused
        return items

    def give_up(self, until_s: float) -> list[Frame | Gap]:
        """The run ends before a frame could tell how much passed while the camera was closed."""
        last = self.reading
        if not last.broken:
            return []
        last.estimated = True
        return self._hole(max(last.position + last.rows + self._expected(until_s - last.time_s), last.mark + 1))

    @property
    def _jitter_rows(self) -> int:
        return min(JITTER_ROWS, self.reading.height // 4)

    def _after_stop(self, step: int, counted: int) -> tuple[int, int]:
        """Both distances to a frame from where the line stood, which may have been inside that frame."""
        last = self.reading
        to_mark = last.mark - last.position
        # A frame that starts short of a mark that the stop lay beyond shows that the last one held a reversal.
        reach = last.height if last.encoder_proven and to_mark <= self._jitter_rows else self._jitter_rows
        if last.joined and not self._incomplete and -reach <= counted - to_mark <= self._jitter_rows:
            return to_mark, to_mark
        near = min(abs(counted - to_mark), abs(counted - step)) <= self._jitter_rows  # which is no jitter here
        return counted if near else step, counted

    def _count_incomplete(self) -> list[Frame | Gap]:
        """The next whole frame tells how much was lost, but a link that spoils them all must not pass in silence."""
        last = self.reading
        self._incomplete += 1
        if self._incomplete < ODD_FRAMES:
            return []
        if last.broken:
            return [Gap(row0=0, rows=0, cause="incomplete_frame", detail=DETAILS["incomplete_frame"])]
        items = self._release(self._forwards)
        self._blame_incomplete()
        return items + self._hole(last.position + last.rows + self._incomplete * last.height)

    def _require_ids(self, frame_id: int | None) -> None:
        """With no encoder, only ids show a lost frame: a triggered line has no steady rate for a clock to check."""
        self._odd = self._odd + 1 if frame_id in (None, self.reading.frame_id) else 0
        if self._odd >= ODD_FRAMES:
            raise UserError(
                "the camera's producer does not number its frames, so lost ones would pass as inspected; "
                "use the camera maker's own .cti, or set camera.encoder_chunk"
            )

    def _blame_incomplete(self) -> None:
        if self._incomplete and not self.reading.broken:
            self.reading.cause = "incomplete_frame"

    def _measure_rate(self, rows: int, now_s: float) -> None:
        last = self.reading
        # One pause between frames is a stop, which says nothing of the speed; one after another is a slow line.
        if self._frame_s is not None and (self._after_pause or not last.paused):
            interval_s = min(now_s - self._frame_s, LONGEST_STALL_S)
            fade = math.exp(-min(interval_s / RATE_MEMORY_S, 1))
            last.recent_rows, last.recent_s = last.recent_rows * fade + rows, last.recent_s * fade + interval_s
        self._frame_s, self._after_pause = now_s, last.paused

    def _release(self, forwards: bool) -> list[Frame | Gap]:
        frame, self._held, last = self._held, None, self.reading
        if frame is None or not forwards:
            return []
        items = self._hole(last.position)
        last.cause = "lost_frames"
        seen = last.mark - last.position
        if seen < last.rows:
            items.append(Frame(frame.pixels[seen:], frame.white))
            last.mark, last.joined = last.position + last.rows, True
        return items

    def _hole(self, end: int) -> list[Frame | Gap]:
        last = self.reading
        if end <= last.mark:
            return []
        rows, last.mark, last.joined = end - last.mark, end, False
        return [Gap(row0=0, rows=rows, cause=last.cause, detail=DETAILS[last.cause], estimated=last.estimated)]

    def _expected(self, elapsed_s: float) -> int:
        return 0 if self.reading.paused else round(self.reading.rate_hz * elapsed_s)

    def _most(self, elapsed_s: float) -> float:
        return 2 * (self.reading.rate_hz * elapsed_s + self.reading.height)

    def _suits_the_clock(self, step: float, elapsed_s: float) -> bool:
        expected = self._expected(elapsed_s)
        return abs(step - expected) <= 0.15 * expected + self._most(0.05)

    def _survived(self, step: float, since_zero: float, elapsed_s: float) -> bool:
        """Whether a counter ran on while the camera was closed: it is too high for a fresh start, or the distance
        that it gives is right by the clock, or it carries on exactly where it was."""
        if since_zero > self._most(elapsed_s):
            return True
        return since_zero > self._most(0) and (step == self.reading.rows or self._suits_the_clock(step, elapsed_s))

    def _step_by_ids(self, shot: Shot, elapsed_s: float) -> tuple[int, bool]:
        """The rows from the start of the last frame to the start of this one, and whether that is a guess."""
        last, old, new = self.reading, self.reading.frame_id, shot.frame_id
        guess = max(self._expected(elapsed_s), last.rows), True
        if old is None or new is None or new == old:
            blind = shot.count is None and last.rows > 0  # nothing tells what passed since the last frame
            return guess if last.broken or blind else (last.rows + self._incomplete * last.height, False)
        frames = new - old
        if frames < 0 and old <= GIGE_IDS:
            frames += GIGE_IDS + (new == 0)
        if last.broken and max(old, new) <= GIGE_IDS:  # a long outage hides whole turns
            frames += GIGE_IDS * max(round((self._expected(elapsed_s) / last.height - frames) / GIGE_IDS), 0)
        step = last.rows + (frames - 1) * last.height
        if frames < 1 or (new < old and step > self._most(elapsed_s + LONGEST_STALL_S)):
            return guess
        if last.broken and not self._survived(step, new * last.height, elapsed_s):
            return max(guess[0], step if new > old else 0), True
        # Ids count frames, not rows, and a stop or a frame trigger makes frames short.
        assert shot.frame
        short = min(last.rows, len(shot.frame.pixels)) < last.height
        stopped = last.broken and step < self._expected(elapsed_s) and not self._suits_the_clock(step, elapsed_s)
        return step, frames > 1 and (short or stopped)

    def _step_by_encoder(self, count: int | None, elapsed_s: float, imaged_rows: int) -> int | None:
        """The same distance, which may be negative; None if there is no encoder, or it has been reset."""
        last, half = self.reading, self._modulus // 2
        if count is None or last.count is None:
            return None
        step = round(((count - last.count + half) % self._modulus - half) / self._counts_per_row)
        # Taking a reset for a reversal would pass over new steel, so a step back gets no benefit of the doubt.
        if not -imaged_rows - self._most(elapsed_s) <= step <= imaged_rows + self._most(elapsed_s + LONGEST_STALL_S):
            return None
        since_zero = abs(((count + half) % self._modulus - half) / self._counts_per_row)
        return step if not last.broken or self._survived(step, since_zero, elapsed_s) else None

    def _doubt(self, counted: int, imaged: int) -> list[Frame | Gap]:
        """The encoder and the frames disagree. A reversal explains that; a wrong setting must not hide behind one."""
        last = self.reading
        if last.encoder_proven and abs(counted) > self._jitter_rows:
            self._odd = 0
            return []
        self._odd += 1
        if self._odd < ODD_FRAMES:
            return []
        if not last.encoder_proven:
            raise UserError(
                f"the encoder gives {counted * self._counts_per_row / max(imaged, 1):.4g} counts a row, but "
                f"camera.counts_per_row is {self._counts_per_row:g}; correct it, trigger the lines from the encoder, "
                "and start with the strip running forwards"
            )
        detail = "frames arrive but the encoder stands still; check the encoder and the line trigger"
        return [Gap(row0=0, rows=0, cause="lost_frames", detail=detail)]
