"""Make the CURVE keys that admit a client from another computer. Call it once for each client."""

import argparse
from pathlib import Path

from stripscan.stages.publish.keys import add_client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the pipeline's keys; set output.keys to it")
    parser.add_argument("--client", default="client", metavar="NAME", help="the client to admit")


def run(args: argparse.Namespace) -> int:
    own = add_client(args.folder, args.client)
    print(f"Run the pipeline with --set output.keys={args.folder}")
    if args.client == "console":
        print(f"Leave {own} where it is; the console looks for it there")
    else:
        print(f"Move {own} to the client's computer, and give it there as --keys")
    return 0
