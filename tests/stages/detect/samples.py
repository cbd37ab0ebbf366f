"""Models trained on generated strip, kept to show that version 1 files stay readable.

They came from `write_dataset("generated")` and `stripscan train generated`, the network with `--steps 800`.
"""

from pathlib import Path

SAMPLES = {name: Path(__file__).parents[2] / "samples" / f"{name}-v1.model" for name in ("sun", "net")}
