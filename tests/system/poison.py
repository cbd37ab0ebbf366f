"""A solve stage that dies on one band, every time."""

import os
import signal

from stripscan.stages.detect.stage import Solve

POISONED_ROW = 1000


class Poisoned(Solve):
    def process(self, message):
        if message.row0 == POISONED_ROW:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().process(message)
