"""Check that `stripscan run` could start with these arguments. The exit status is 1 if any check fails."""

import argparse
import logging

from stripscan.pipeline import logs
from stripscan.pipeline.errors import UserError
from stripscan.tools.checks import checks_of
from stripscan.tools.commands import run as run_command
from stripscan.tools.config_file import config_from_arguments

log = logging.getLogger(__name__)
add_arguments = run_command.add_arguments


def run(args: argparse.Namespace) -> int:
    failed = []
    for name, check in checks_of(config_from_arguments(args, {"source.path": args.source} if args.source else None)):
        try:
            passed, finding = True, check()
        except (UserError, OSError) as error:
            passed, finding = False, str(error)
            failed.append(name)
        if logs.structured():
            fields = {"check": name, "passed": passed}
            log.log(logging.INFO if passed else logging.ERROR, "%s: %s", name, finding, extra={"fields": fields})
        else:
            print(f"{'ok' if passed else 'FAILED':<8}{name}: {finding}", flush=True)
    if failed:
        raise UserError(f"not ready ({', '.join(failed)}); each failed check names its cure")
    return 0
