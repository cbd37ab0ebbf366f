"""Start or end a coil on a running pipeline."""

import argparse

from stripscan.pipeline.errors import UserError
from stripscan.stages.publish.client import Client
from stripscan.stages.publish.settings import DEFAULT_ENDPOINT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("endpoint", nargs="?", default=DEFAULT_ENDPOINT, metavar="ENDPOINT", help="as for `listen`")
    order = parser.add_mutually_exclusive_group(required=True)
    order.add_argument("--coil", metavar="ID", help="end the open coil and start this one")
    order.add_argument("--end", action="store_true", help="end the open coil")
    parser.add_argument("--recipe", metavar="NAME", help="for the new coil, from the pipeline's output.recipes")
    parser.add_argument("--keys", metavar="DIR", help="a client's folder from `stripscan keys`")


def run(args: argparse.Namespace) -> int:
    if args.end and args.recipe:
        raise UserError("a recipe starts with a coil; give --coil in place of --end")
    with Client(args.endpoint, keys=args.keys) as client:
        if args.end:
            client.end_coil()
        else:
            client.start_coil(args.coil, args.recipe)
    return 0
