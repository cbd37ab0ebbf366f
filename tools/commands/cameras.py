"""List the GenICam cameras that this computer can reach."""

import argparse

from stripscan.pipeline.errors import UserError
from stripscan.tools.config_file import add_config_arguments, config_from_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, "--cti")


def run(args: argparse.Namespace) -> int:
    from stripscan.stages.acquire.camera.discovery import find_producers, open_harvester, serial_of

    producers = find_producers(config_from_arguments(args, {}).camera.cti)
    table = [["SOURCE", "VENDOR", "MODEL", "LINK", "NAME"]]
    with open_harvester(producers) as harvester:
        for info in harvester.device_info_list:
            facts = [info.property_dict[key] or "-" for key in ("vendor", "model", "tl_type", "user_defined_name")]
            table.append([f"genicam:{serial_of(info)}", *facts])
    if len(table) == 1:
        searched = ", ".join(map(str, producers))
        raise UserError(
            f"no camera was found through {searched}; check its cable and power, and that the .cti suits it"
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    return 0
