"""Generate a coil with known defects, inspect it through the real pipeline, and compare found with planted. With
`--detector sun` or `net` and no model, it first trains one on generated strip."""

import argparse
import json
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from stripscan.pipeline.scratch import scratch_folder
from stripscan.stages.config import Config
from stripscan.stages.detect.model import TrainedName, encode_model
from stripscan.stages.preview.mailbox import Mailbox
from stripscan.tools.config_file import FLAGS, add_config_arguments, config_from_arguments
from stripscan.tools.console.launch import console_beside, wait_for_interrupt
from stripscan.tools.generate import Coil, Match, match
from stripscan.tools.pictures import coil_picture, write_png
from stripscan.tools.session import Session, draining_on_signals
from stripscan.tools.terminal import closing_line, live_view

DEFAULTS = ["store.dir=stripscan-demo", "source.coil=DEMO", "recipe.mm_per_col=0.5", "recipe.mm_per_row=0.5"]
TRAINING_STEPS = 800  # about a minute
WATCHABLE_HZ = 500
PICTURE_FOR_S = 120  # so that a browser that is opened late still has the strip to show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=1, help="picks the coil")
    add_config_arguments(parser, *(flag for flag in FLAGS if flag != "--cti"))
    parser.set_defaults(set=list(DEFAULTS))


def run(args: argparse.Namespace) -> int:
    coil = Coil(width=2048, rows=12_000, seed=abs(args.seed)).with_defects(18)
    with scratch_folder() as folder, ExitStack() as stack:
        config = config_from_arguments(args, {"source.path": str(folder / "demo.npy")})
        coil.save(config.source.path)
        if config.detector.name != "dlrsd" and config.detector.model is None:
            model = _train(config.detector.name, coil, folder)
            config = replace(config, detector=replace(config.detector, model=str(model)))
        url = None
        if config.output.console:  # started here, not by the session, so that it outlasts the coil
            store = Path(config.store.dir or ".")
            url = stack.enter_context(console_beside(store, config.output))
            config = _paced(config)
            Mailbox(store, config.camera.name).ask(PICTURE_FOR_S)
        with Session(config) as session:
            with draining_on_signals(session.control), live_view(session):
                defects = [json.loads(body) for batch in session for kind, body in batch.events if kind == "defect"]
            passed = [defect for defect in coil.defects if defect.rows[0] < session.tally.totals()["rows_total"]]
            result = match(passed, [(defect["rows"], defect["cols"]) for defect in defects])
            picture = Path(config.store.dir or ".") / "demo.png"
            write_png(picture, coil_picture(coil, defects, result.missed))
            lines = [*_table(result), closing_line(session), f"Picture: {picture}"]
            print("\n".join(lines), file=sys.stderr if config.output.events == "-" else sys.stdout, flush=True)
        if url and not session.control.stopping:
            wait_for_interrupt(f"the console is still at {url}")
    return 0


def _train(detector: TrainedName, coil: Coil, folder: Path) -> Path:
    """A model from other strip of the same surface."""
    from stripscan.tools.dataset import open_dataset
    from stripscan.tools.training.generated import write_dataset
    from stripscan.tools.training.train import train

    dataset = open_dataset(write_dataset(folder / "labelled", like=coil))
    model = train(dataset, detector, steps=TRAINING_STEPS if detector == "net" else None).model
    (folder / "model").write_bytes(encode_model(model))
    return folder / "model"


def _paced(config: Config) -> Config:
    """Slow enough to watch, unless a rate was given."""
    source = replace(config.source, line_rate_hz=config.source.line_rate_hz or WATCHABLE_HZ)
    return replace(config, source=source, output=replace(config.output, console=None))


def _table(result: Match) -> list[str]:
    counts = [Counter(defect.kind for defect in part) for part in (result.once, result.repeated, result.missed)]
    planted = sum(counts, Counter[str]())
    row = "{:<10}{:>9}{:>12}{:>10}{:>8}".format
    return [
        row("", "planted", "found once", "repeated", "missed"),
        *(row(kind, planted[kind], *(count[kind] for count in counts)) for kind in sorted(planted)),
        f"Found {len(result.once) + len(result.repeated)} of {planted.total()} planted defects, "
        f"with {len(result.false)} false alarms.",
    ]
