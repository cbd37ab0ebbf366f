"""Score a detector on labelled images. `--detector sun` with no model is scored by leave-one-out."""

import argparse
from pathlib import Path

from stripscan.pipeline.errors import UserError
from stripscan.stages.detect.sun.statistics import PAPER_FEATURES
from stripscan.tools.commands.train import add_features_argument
from stripscan.tools.config_file import add_config_arguments, config_from_arguments
from stripscan.tools.dataset import open_dataset
from stripscan.tools.evaluation.evaluate import evaluate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a folder with images/, masks/ and optionally classes.txt")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write scores.json, plots and the worst cases")
    parser.add_argument("--no-noise", action="store_true", help="skip the noise table, which takes most of the time")
    add_features_argument(parser)
    add_config_arguments(parser, "--detector", "--model", "--no-screen")


def run(args: argparse.Namespace) -> int:
    config = config_from_arguments(args)
    if args.features and (config.detector.name != "sun" or config.detector.model):
        raise UserError("--features is for leave-one-out; use it with --detector sun and no model")
    dataset = open_dataset(args.dataset)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    evaluation = evaluate(dataset, config, noise=not args.no_noise, features=args.features or PAPER_FEATURES)
    print(evaluation.text())
    if args.out:
        evaluation.save(args.out)
    return 0
