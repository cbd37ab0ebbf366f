"""Print a systemd unit that runs this installation of stripscan with the given config."""

import argparse
import re
import sys
from pathlib import Path

from stripscan.pipeline.errors import UserError
from stripscan.tools.config_file import load_config

UNIT = """\
[Unit]
Description=stripscan surface inspection
Wants=network-online.target
After=network-online.target
# Never give up: the camera may come back.
StartLimitIntervalSec=0

[Service]
Type=notify
User={user}
# The dash lets the run start after a failed check, so one dead camera or broker does not stop the rest.
ExecStartPre=-{command} check {configs}
ExecStart={command} run {configs}
Restart=always
RestartSec=2
WatchdogSec=10
# The first start compiles the kernels.
TimeoutStartSec=600
# SIGTERM goes to the supervisor alone, which drains the rest.
KillMode=mixed
TimeoutStopSec=60
StateDirectory=stripscan
CacheDirectory=stripscan
WorkingDirectory=%S/stripscan
Environment=STRIPSCAN_LOG=json XDG_CACHE_HOME=%C XDG_DATA_HOME=%S
# For GENICAM_GENTL64_PATH, and for logins if they are not in files.
EnvironmentFile=-/etc/stripscan/environment
# For Modbus on port 502.
AmbientCapabilities=CAP_NET_BIND_SERVICE
NoNewPrivileges=yes
ProtectSystem=full
Nice=-5
LimitCORE=0

[Install]
WantedBy=multi-user.target
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", action="append", required=True, type=Path, metavar="FILE", help="may repeat")
    parser.add_argument("--user", default="stripscan", help="the account that it runs as (stripscan)")


def run(args: argparse.Namespace) -> int:
    config = load_config(*args.config)
    if not config.source.path and not config.lanes:
        raise UserError("the service would have nothing to inspect; set source.path in the config")
    if not re.fullmatch(r"\w[\w.-]*", args.user):
        raise UserError(f"{args.user!r} is not the name of an account; give another with --user")
    configs = " ".join(f"--config {_quoted(str(path.absolute() if path.is_file() else path))}" for path in args.config)
    print(
        UNIT.format(user=args.user, command=f"{_quoted(sys.executable)} -P -m stripscan.tools.cli", configs=configs),
        end="",
    )
    return 0


def _quoted(word: str) -> str:
    """As systemd.syntax(7) has it, with no specifier or variable left to expand."""
    if not word.isprintable():
        raise UserError(f"{word!r} cannot stand in a unit; rename it")
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("$", "$$")
    return word if re.fullmatch(r"[\w./-]+", word) else f'"{escaped}"'
