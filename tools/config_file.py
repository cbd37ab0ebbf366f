"""Builds the config from files, `--set` and flags, in that order of precedence, lowest first."""

import argparse
import math
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import reduce
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from stripscan.pipeline.errors import UserError
from stripscan.stages.config import Config
from stripscan.stages.detect.model import detector_of, read_model
from stripscan.stages.detect.settings import DetectorSettings
from stripscan.stages.join.settings import OWN_SECTIONS, LaneSettings
from stripscan.stages.publish.settings import DEFAULT_CONSOLE, OutputSettings
from stripscan.stages.recipe import Recipe
from stripscan.stages.text import read_text

MAX_DEPTH = 16  # of keys; real ones have at most four parts
Table = dict[str, Any]

# flag: (key, metavar or the value that a bare flag sets, help)
FLAGS: dict[str, tuple[str, str | bool, str]] = {
    "--out": ("store.dir", "DIR", "the store"),
    "--events": ("output.events", "FILE", "write events as JSON Lines; - is standard output"),
    "--summary": ("output.summary", "FILE", "write totals and latencies as JSON"),
    "--bind": ("output.bind", "ENDPOINT", "where events are published (tcp://127.0.0.1:5555)"),
    "--wait-for-subscriber": ("output.wait_for_subscriber", True, "read nothing until someone has subscribed"),
    "--metrics": ("output.metrics", "[HOST:]PORT", "serve Prometheus metrics"),
    "--console": ("output.console", "[HOST:]PORT", f"serve the operator's console ({DEFAULT_CONSOLE})"),
    "--coil": ("source.coil", "ID", "the coil's ID"),
    "--line-rate": ("source.line_rate_hz", "HZ", "pace a replay at this many rows a second"),
    "--duration": ("source.duration_s", "SECONDS", "stop after this long"),
    "--detector": ("detector.name", "NAME", "dlrsd, sun or net"),
    "--model": ("detector.model", "FILE", "a model from `stripscan train`"),
    "--no-screen": ("screen.enabled", False, "give every tile to the detector"),
    "--cti": ("camera.cti", "FILE", "the GenTL producer (else GENICAM_GENTL64_PATH)"),
    "--plc": ("plc.serve", "URL", "serve the PLC's tags on opc.tcp://HOST:PORT or modbus://HOST:PORT"),
    "--mqtt": ("mqtt.broker", "URL", "the MQTT broker, mqtt://HOST:PORT or mqtts://HOST:PORT"),
}
BATCH_FLAGS: dict[str, tuple[str, str | bool, str]] = {
    "--scheduler": ("batch.scheduler", "ADDRESS", "a Dask scheduler, tcp://HOST:PORT; else this computer's cores"),
    "--jobs": ("batch.jobs", "N", "files at a time on this computer (one a core)"),
}
# Keys by section; an empty set is the whole section.
LINE_ONLY: dict[str, set[str]] = {
    "plc": set(),
    "mqtt": set(),
    "output": set(OutputSettings.__struct_fields__) - {"recipes"},
    "store": {"dir"},
    "source": {"record"},
}
# A relative path in a file starts from that file's folder, so the file works from anywhere.
PATH_KEYS = {"detector.model", "camera.cti", "store.dir", "output.keys", "output.recipes"}
PATH_KEYS |= {"output.console_certificate"}
PATH_KEYS |= {"plc.certificate", "plc.key", "plc.credentials"}
PATH_KEYS |= {"mqtt.certificate", "mqtt.key", "mqtt.credentials", "mqtt.ca"}


def add_config_arguments(parser: argparse.ArgumentParser, *flags: str) -> None:
    parser.add_argument(
        "--config", action="append", default=[], metavar="FILE", help="a TOML file or a preset's name; may repeat"
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="one config key; may repeat")
    for flag in flags:
        key, value, text = (FLAGS | BATCH_FLAGS)[flag]
        if isinstance(value, bool):
            parser.add_argument(flag, dest=key, action="store_const", const=value, help=text)
        elif flag == "--console":
            parser.add_argument(flag, dest=key, nargs="?", const=DEFAULT_CONSOLE, metavar=value, help=text)
        else:
            parser.add_argument(flag, dest=key, metavar=value, help=text)


def config_from_arguments(args: argparse.Namespace, overrides: Mapping[str, Any] | None = None) -> Config:
    layers = [_file_layer(name) for name in args.config]
    if (source := (overrides or {}).get("source.path")) and not str(source).startswith("genicam:"):
        _detach_from_line(layers)
    for assignment in args.set:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment} has no value; write --set KEY=VALUE")
        layers.append(_text_layer("--set", key.strip(), text))
    for flag, (key, _, _) in (FLAGS | BATCH_FLAGS).items():
        if (value := getattr(args, key, None)) is not None:
            layers.append(_text_layer(flag, key, value) if isinstance(value, str) else (flag, _nest(key, value)))
    return _build(layers, overrides or {})


def load_config(*files: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """Read TOML files or presets, later ones winning, then ``overrides`` such as ``{"screen.enabled": False}``."""
    return _build([_file_layer(name) for name in files], overrides or {})


def load_recipe(folder: str | None, name: str, base: Recipe) -> Recipe:
    """Read ``NAME.toml`` from the recipes folder. What it does not set, such as the scale, comes from ``base``."""
    if folder is None:
        raise UserError("no recipes are configured; set output.recipes to their folder")
    files = {path.stem: path for path in Path(folder).glob("*.toml")}
    if name not in files:
        raise UserError(f"there is no recipe {name!r}{_hint(name, sorted(files))}")
    origin, table = _file_layer(files[name])
    if others := set(table) - {"recipe"}:
        raise UserError(f"{origin}: [{min(others)}] cannot change while running; keep only [recipe] in a recipe")
    defaults = {"recipe": msgspec.to_builtins(base) | {"name": name}}
    return _build([("the config", defaults), (origin, table)], {}).recipe


def load_lane(shared: Config, lane: LaneSettings) -> Config:
    """The config of one lane: what all share, then its file, then its own keys."""
    own = {section: getattr(lane, section) for section in OWN_SECTIONS}
    layers = [*([_file_layer(lane.config)] if lane.config else []), (f"lane {lane.name!r}", own)]
    if others := set(layers[0][1]) - set(OWN_SECTIONS):
        raise UserError(f"{lane.config}: [{min(others)}] belongs to the whole line; move it to the line's config")
    common = msgspec.to_builtins(shared)
    if any("model" in table["detector"] for _, table in layers if isinstance(table.get("detector"), dict)):
        del common["detector"]["name"]  # the lane's model decides it
    return _build([("the config", common), *layers], {"camera.name": lane.name})


def _detach_from_line(layers: list[tuple[str, Table]]) -> None:
    """A file that is replayed with a camera's config must not drive the PLC, or write into the live run's outputs."""
    sources = [table["source"] for _, table in layers if isinstance(table.get("source"), dict)]
    if not any(str(source.get("path")).startswith("genicam:") for source in sources):
        return
    for _, table in layers:
        for section, keys in LINE_ONLY.items():
            if isinstance(table.get(section), dict):
                table[section] = {key: value for key, value in table[section].items() if keys and key not in keys}


def _file_layer(name: str | Path) -> tuple[str, Table]:
    path = Path(name)
    presets = {p.stem: p for p in Path(str(resources.files("stripscan.configs"))).glob("*.toml")}
    if not path.exists() or path.is_dir():
        if str(path.parent) not in (".", "configs") or path.stem not in presets:
            raise UserError(f"there is no config file {name}; check the path, or name a preset: {', '.join(presets)}")
        path = presets[path.stem]
    table = _parse(read_text(path), str(name))
    lanes = [lane for lane in table["lanes"] if isinstance(lane, dict)] if isinstance(table.get("lanes"), list) else []
    places = [(part.get(key.split(".")[0]), key.split(".")[1]) for part in (table, *lanes) for key in PATH_KEYS]
    places += [place for lane in lanes for place in ((lane, "config"), (lane.get("source"), "path"))]
    for section, field in places:
        if isinstance(section, dict) and isinstance(value := section.get(field), str) and value[:8] != "genicam:":
            section[field] = str(path.parent / os.path.expanduser(value))  # noqa: PTH111 (Path raises for ~nobody)
    return str(name), table


def _parse(text: str, name: str) -> Table:
    try:
        if re.search(r"""(?:\.[\w"' \t-]++){200}""", text):  # tomllib would take minutes over one very long key
            raise RecursionError
        table = tomllib.loads(text)
    except RecursionError:
        raise UserError(f"{name} is nested too deeply to be a config; check the path") from None
    except ValueError as error:
        raise UserError(f"{name} is not valid TOML: {error}; {_cure(text, str(error))}") from None
    if not table:
        raise UserError(f"{name} sets nothing, so it may be cut short; restore it, or leave it out")
    return table


def _cure(text: str, error: str) -> str:
    """Name what an editor does not show, such as the no-break spaces and curly quotes of pasted text."""
    if place := re.search(r"line (\d+), column (\d+)", error):
        rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
        if not rest[:1].isascii():
            return f"retype the {unicodedata.name(rest[0], 'character').lower()} there"
    if "\\" in text and re.search("Unescaped|hex value", error):
        return "write a path with / between its parts"
    return "correct it there"


def _text_layer(origin: str, key: str, text: str) -> tuple[str, Table]:
    """Text is read as TOML, unless the key takes text as it is: the coil 0042 is not the number 42."""
    kinds = _kinds_at(key.split("."))
    if not any(isinstance(kind, inspect.StrType) for kind in kinds) or text[:1] == text[-1:] == '"':
        try:
            return origin, _nest(key, tomllib.loads(f"value = {'0' * text.startswith('.')}{text}")["value"])
        except (ValueError, RecursionError):
            pass  # a bare word
    return origin, _nest(key, text)


def _build(layers: list[tuple[str, Table]], overrides: Mapping[str, Any]) -> Config:
    plain = {key: str(value) if isinstance(value, Path) else value for key, value in overrides.items()}
    layers = [*layers, *(("the arguments", _nest(key, value)) for key, value in plain.items())]
    merged: Table = {}
    for origin, table in layers:
        if problem := next(_unusable(table), None):
            raise UserError(f"{origin}: {problem}")
        merged = _merge(merged, table)
    detector = merged.get("detector")
    if isinstance(detector, dict) and isinstance(detector.get("model"), str) and "name" not in detector:
        detector["name"] = detector_of(detector["model"])
    try:
        config = msgspec.convert(merged, Config)
    except msgspec.ValidationError as error:
        raise UserError(_explain(str(error), layers)) from error
    check_classes(config.recipe, config.detector)
    return config


def check_classes(recipe: Recipe, detector: DetectorSettings) -> None:
    """A rule for a misspelt class would never apply."""
    named = {name for rules in (recipe.severity, recipe.grading.rules) for rule in rules for name in rule.classes}
    if named and detector.model:
        known = [*read_model(detector.model).description.class_names, "unknown"]
        if wrong := named - set(known):
            raise UserError(
                f"the recipe names the class {min(wrong)!r}, which the model lacks{_hint(min(wrong), known)}"
            )


def _explain(error: str, layers: list[tuple[str, Table]]) -> str:
    """Turn msgspec's complaint into one that names the file, the key and the nearest valid choice."""
    problem, _, where = error.partition(" - at `$.")
    key = where.removesuffix("`")
    path = re.sub(r"\[.*?]", "", key).split(".") if key else []
    kinds = _kinds_at(path)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        names = [field.encode_name for kind in kinds if isinstance(kind, inspect.StructType) for field in kind.fields]
        elsewhere = [
            f"{section.name}.{unknown[1]}"
            for section in msgspec.structs.fields(Config)
            if _kinds_at([section.name, unknown[1]])
        ]
        hint = _hint(unknown[1], names, elsewhere)
        path.append(unknown[1])
        message = f"unknown key {f'{key}.{unknown[1]}'.lstrip('.')}{hint}"
    elif wrong := re.fullmatch(r"Invalid enum value '?(.*?)'?", problem):
        choices = [str(value) for kind in kinds if isinstance(kind, inspect.LiteralType) for value in kind.values]
        message = f"{key} cannot be {wrong[1]!r}{_hint(wrong[1], choices)}"
    else:
        problem = problem.replace("`object`", "a table").replace(" | null", "").replace("`", "")
        message = f"{key}: {problem[0].lower()}{problem[1:]}"
        if re.fullmatch(r"Expected (int|float|bool), got str", problem):
            message += "; write it without quotes or a unit, as in 0.25, 12 or true"
    return f"{max(reversed(layers), key=lambda layer: _depth(layer[1], path))[0]}: {message}"


def _hint(word: str, choices: list[str], exact: list[str] | None = None) -> str:
    if nearest := exact or get_close_matches(word.lower(), choices, n=1):
        return f"; did you mean {nearest[0]}?"
    return f"; choose from {', '.join(choices)}" if choices else ""


def _kinds_at(path: list[str]) -> list[inspect.Type]:
    """The types that a key may have, with lists opened."""
    kinds = _flatten(inspect.type_info(Config))
    for name in path:
        fields = [field for kind in kinds if isinstance(kind, inspect.StructType) for field in kind.fields]
        kinds = [kind for field in fields if field.encode_name == name for kind in _flatten(field.type)]
    return kinds


def _flatten(kind: inspect.Type) -> list[inspect.Type]:
    if isinstance(kind, inspect.Metadata):
        return _flatten(kind.type)
    if isinstance(kind, inspect.UnionType):
        return [inner for member in kind.types for inner in _flatten(member)]
    if isinstance(kind, inspect.CollectionType):
        return [kind, *(inner for inner in _flatten(kind.item_type) if not isinstance(inner, inspect.StrType))]
    return [kind]


def _unusable(value: Any, key: str = "") -> Iterator[str]:
    """What has the right type, but could not be stored or published."""
    if key.count(".") >= MAX_DEPTH:
        yield f"{key} has too many parts to be a key; check it"
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _unusable(inner, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list):
        for inner in value:
            yield from _unusable(inner, key)
    elif isinstance(value, float) and math.isinf(value):
        yield f"{key} is infinite; give a number"
    elif isinstance(value, int) and value.bit_length() > 63:
        yield f"{key} does not fit in 64 bits; give a smaller number"
    elif isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        yield f"{key} is {value!a}, which is not UTF-8; rename it"


def _depth(table: Any, path: list[str]) -> int:
    """How much of a key's path a layer has."""
    return 1 + _depth(table[path[0]], path[1:]) if path and isinstance(table, dict) and path[0] in table else 0


def _nest(key: str, value: Any) -> Table:
    *sections, name = key.split(".")
    return reduce(lambda table, section: {section: table}, reversed(sections), {name: value})


def _merge(below: Table, above: Table) -> Table:
    both = {k for k in above if isinstance(above[k], dict) and isinstance(below.get(k), dict)}
    return below | above | {k: _merge(below[k], above[k]) for k in both}
