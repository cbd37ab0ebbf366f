"""Writes the pages that come from the code: python -m stripscan.tools.reference docs"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from stripscan.stages.config import Config
from stripscan.stages.events import AnyEvent
from stripscan.stages.publish.requests import AnyRequest, Reply
from stripscan.tools.config_file import FLAGS

INTRO = """# Config reference

Generated from the config model by `python -m stripscan.tools.reference docs`. [Running](running.md#config) explains
how files, presets, `--set` and flags combine.
"""
NAMES = {inspect.BoolType: "true or false", inspect.StrType: "text", inspect.DictType: "table"}


def pages() -> dict[str, str]:
    return {
        "config.md": "\n".join([INTRO, *_sections("", inspect.type_info(Config))]),
        "events.schema.json": _schema(AnyEvent),
        "request.schema.json": _schema(AnyRequest),
        "reply.schema.json": _schema(Reply),
    }


def _schema(kind: Any) -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | msgspec.json.schema(kind)
    return json.dumps(schema, indent=1) + "\n"


def _sections(prefix: str, section: Any, repeated: bool = False) -> Iterator[str]:
    flags = {key: flag for flag, (key, _, _) in FLAGS.items()}
    rows: list[str] = []
    inner: list[str] = []
    for field in section.fields:
        key, kind, text = f"{prefix}.{field.encode_name}".lstrip("."), field.type, ""
        if isinstance(kind, inspect.Metadata):
            text = (kind.extra_json_schema or {}).get("description", "")
            kind = kind.type
        if isinstance(kind, inspect.StructType):
            inner += _sections(key, kind)
            continue
        if isinstance(kind, inspect.CollectionType) and isinstance(kind.item_type, inspect.StructType):
            inner += _sections(key, kind.item_type, repeated=True)
        default = field.default_factory() if field.default_factory is not msgspec.NODEFAULT else field.default
        flag = f" Flag: `{flags[key]}`." if key in flags else ""
        rows.append(f"| `{field.encode_name}` | {_name(kind)} | {_default(default)} | {text}{flag} |")
    if prefix:
        title = f"[[{prefix}]]" if repeated else f"[{prefix}]"
        about = " ".join(section.cls.__doc__.split())
        yield "\n".join(
            [f"## `{title}`\n\n{about}\n", "| Key | Value | Default | Meaning |", "|---|---|---|---|", *rows, ""]
        )
    yield from inner


def _default(value: object) -> str:
    if value is None or value is msgspec.NODEFAULT:
        return "unset"
    if isinstance(value, tuple) and value and isinstance(value[0], msgspec.Struct):
        changed = [
            ", ".join(
                f"{f.name} = {json.dumps(getattr(item, f.name))}"
                for f in msgspec.structs.fields(item)
                if getattr(item, f.name)
            )
            for item in value
        ]
        return "<br>".join(f"`{text}`" for text in changed)
    return f"`{json.dumps(value)}`"


def _name(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.Metadata):
        return _name(kind.type)
    if isinstance(kind, inspect.UnionType):
        return " or ".join(_name(member) for member in kind.types if not isinstance(member, inspect.NoneType))
    if isinstance(kind, inspect.LiteralType):
        return ", ".join(f"`{value}`" for value in kind.values)
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        limits = {">": kind.gt, "≥": kind.ge, "<": kind.lt, "≤": kind.le}
        bounds = ", ".join(f"{sign} {limit:g}" for sign, limit in limits.items() if limit is not None)
        return f"{'integer' if isinstance(kind, inspect.IntType) else 'number'} {bounds}".strip()
    return NAMES.get(type(kind), "list")


if __name__ == "__main__":
    for name, text in pages().items():
        Path(sys.argv[1], name).write_text(text)
