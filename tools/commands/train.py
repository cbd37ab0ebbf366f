"""Fit a detector to labelled images, report on a held-out part of them, and write one model file."""

import argparse
import os
from pathlib import Path

from stripscan.pipeline.errors import UserError
from stripscan.stages.detect.model import encode_model
from stripscan.stages.detect.sun.statistics import FEATURES, PAPER_FEATURES, Feature
from stripscan.tools.config_file import add_config_arguments, config_from_arguments
from stripscan.tools.dataset import open_dataset
from stripscan.tools.evaluation.table import scores_table
from stripscan.tools.training.train import HELD_OUT_SHARE, LEAST_STEPS, MOST_STEPS, Trained, train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a folder with images/, masks/ and optionally classes.txt")
    parser.add_argument("--detector", choices=("sun", "net"), required=True, help="which to train")
    parser.add_argument("--out", type=Path, metavar="FILE", required=True, help="the model file")
    parser.add_argument("--seed", type=int, default=0, help="for the split and the training (0)")
    parser.add_argument(
        "--held-out",
        type=float,
        default=HELD_OUT_SHARE,
        metavar="SHARE",
        help=f"kept for the report ({HELD_OUT_SHARE})",
    )
    parser.add_argument("--steps", type=int, help=f"for net ({LEAST_STEPS} to {MOST_STEPS}, by the data set's size)")
    add_features_argument(parser)
    add_config_arguments(parser)


def add_features_argument(parser: argparse.ArgumentParser) -> None:
    text = f"for sun: any of {','.join(FEATURES)} ({','.join(PAPER_FEATURES)})"
    parser.add_argument("--features", type=_features, metavar="NAME,...", help=text)


def run(args: argparse.Namespace) -> int:
    if args.features if args.detector == "net" else args.steps is not None:
        raise UserError("--steps is for net and --features for sun; leave out the one that does not apply")
    if not (0 <= args.seed < 2**32 and 0 <= args.held_out <= 0.5 and (args.steps is None or args.steps > 0)):
        raise UserError("a number is out of range; give --seed from 0 to 2³², --held-out to 0.5 and --steps from 1")
    config = config_from_arguments(args)
    dataset = open_dataset(args.dataset)
    if args.out.is_dir():
        raise UserError(f"{args.out} is a folder; give --out the name of a file")
    # Opened before the long wait, to fail early, and renamed after it, so that a failure spares an older model.
    args.out.parent.mkdir(parents=True, exist_ok=True)
    draft = args.out.with_name(f".{args.out.name}.{os.getpid()}")
    draft.touch()
    try:
        trained = train(
            dataset,
            args.detector,
            config,
            seed=args.seed,
            steps=args.steps,
            features=args.features or PAPER_FEATURES,
            held_out_share=args.held_out,
        )
        draft.write_bytes(encode_model(trained.model))
        draft.replace(args.out)
    finally:
        draft.unlink(missing_ok=True)
    print(*_report(trained), f"Wrote {args.out}; use it with --model.", sep="\n")
    return 0


def _report(trained: Trained) -> list[str]:
    description, screen = trained.model.description, trained.screen
    images, clean = description.provenance.images, description.provenance.clean_images
    held = len(trained.held_out.images)
    return [
        f"Fitted to {images - held} images; {held} held out"
        + (f":\n{scores_table(trained.held_out)}" if held else "."),
        f"Threshold {description.threshold}, "
        + (
            f"chosen with {clean} clean images."
            if clean
            else "chosen with no clean image. Before using the model on a line, add some with all-black masks."
        ),
        f"The usual screen would skip {screen.skipped} of the {screen.defects} defects that the detector finds. "
        + (
            f"The model sets it to {screen.factor:.0%} of its threshold."
            if screen.factor
            else "The model turns it off."
        ),
    ]


def _features(text: str) -> tuple[Feature, ...]:
    names = {name.strip().replace("color", "colour") for name in text.split(",")}
    if unknown := names - set(FEATURES):
        raise argparse.ArgumentTypeError(f"there is no feature {min(unknown)!r}; choose from {', '.join(FEATURES)}")
    return tuple(name for name in FEATURES if name in names)
