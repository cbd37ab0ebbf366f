"""The `stripscan` command."""

import argparse
import logging
import os
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import NoReturn

from stripscan.pipeline import logs
from stripscan.pipeline.errors import UserError

# Each has a module of the same name in tools/commands, imported only when it is called.
COMMANDS = {
    "demo": "inspect a generated coil through the real pipeline",
    "run": "inspect a camera, video, image, folder of frames, .npy strip or recording",
    "segment": "write saliency maps and masks for images",
    "console": "serve the operator's console for a store",
    "report": "write a coil's report as HTML, CSV or JSON",
    "listen": "print events as they are published",
    "send": "start or end a coil on a running pipeline",
    "batch": "re-inspect many recordings, on this computer or a Dask cluster",
    "collect": "gather other computers' events from an MQTT broker into one store",
    "check": "check that a run could start: config, camera, memory, disk and ports",
    "service": "print a systemd unit",
    "calibrate": "learn a line from clean strip",
    "train": "fit a detector to labelled images",
    "evaluate": "score a detector on labelled images",
    "bench": "say what line this computer can keep up with",
    "cameras": "list GenICam devices",
    "keys": "make the keys that admit clients from other computers",
    "protect": "spare a coil from retention",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser(prog="stripscan", description="Surface inspection of steel strip.")
    if "--version" in argv:
        from importlib.metadata import version

        parser.add_argument("--version", action="version", version=f"stripscan {version('stripscan')}")
    else:
        parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            module = import_module(f"stripscan.tools.commands.{name}")
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser.parse_args(argv or ["--help"])


def main(argv: list[str] | None = None) -> int:
    logs.configure()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a coil ID may not fit the locale
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        return int(args.run(args))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again at exit
        return 141
    except UserError as error:
        message = str(error)
    except MemoryError:
        message = "there is not enough memory for this input; free some, or give smaller pictures"
    except OSError as error:
        message = f"{error.filename or 'error'}: {error.strerror or error}; check the path, permissions and free space"
    if logs.structured():
        logging.getLogger("stripscan").error("%s", message)
    else:
        print("stripscan:", " ".join(message.splitlines()), file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
