"""Makes the sandbox's copy of a tool's settings file, with only the keys that are known."""

import io
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any
lazy import configparser
lazy from xml.etree import ElementTree

lazy import tomlkit
lazy import yaml

from realm.policy import credentials
from realm.ports import ToolSettings

Values = dict[str, Any]
#: Takes a key's last part and a value. None leaves the value out.
Clean = Callable[[str, str], str | None]

_LINE = re.compile(r"^[ \t]*([^\s=#;][^=\r\n]*?)[ \t]*=[ \t]*(.*?)[ \t]*\r?$", re.MULTILINE)
_WORDS = re.compile(r"^[ \t]*([^\s#]+)[ \t]+([^#\r\n]*[^#\s])", re.MULTILINE)
_VERSION = re.compile(r"^[ \t]*([\w./*@+-]{1,60})[ \t]*\r?$", re.MULTILINE)


class Unreadable(Exception):
    """The argument says why."""


def _read_lines(text: str) -> Values:
    """In an `.npmrc`, a key that ends in `[]` comes once for each item of a list."""
    values: Values = {}
    for key, value in _LINE.findall(text):
        name = key.removesuffix("[]")
        earlier = values[name] if isinstance(values.get(name), list) else []
        values[name] = value if name == key else [*earlier, value]
    return values


def _write_lines(values: Values) -> str:
    return "".join(
        "".join(f"{key}[]={item}\n" for item in one) if isinstance(one, list) else f"{key}={one}\n"
        for key, one in values.items()
    )


def _read_ini(text: str) -> Values:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections()}


def _write_ini(values: Values) -> str:
    parser, text = configparser.RawConfigParser(), io.StringIO()
    parser.read_dict(values)
    parser.write(text)
    return text.getvalue()


def _from_xml(element: ElementTree.Element) -> Any:
    """Each tag has a list, since it may come more than once."""
    values: Values = {}
    for child in element:
        values.setdefault(child.tag.rpartition("}")[2], []).append(_from_xml(child))
    return values or (element.text or "").strip()


def _to_xml(tag: str, value: Any) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    if isinstance(value, dict):
        element.extend(_to_xml(name, one) for name, listed in value.items() for one in listed)
    else:
        element.text = value
    return element


def _read_xml(text: str) -> Values:
    root = ElementTree.fromstring(text)
    return {root.tag.rpartition("}")[2]: _from_xml(root)}


def _write_xml(values: Values) -> str:
    return ElementTree.tostring(_to_xml(*next(iter(values.items()))), "unicode") + "\n"


def _write_words(values: Values) -> str:
    return "".join(f"{key} {value}".strip() + "\n" for key, value in values.items())


# The lambdas keep each library from loading until a file needs it.
_FORMATS: dict[str, tuple[Callable[[str], Any], Callable[[Values], str]]] = {
    "lines": (_read_lines, _write_lines),
    "words": (lambda text: dict(_WORDS.findall(text)), _write_words),
    "versions": (lambda text: dict.fromkeys(_VERSION.findall(text), ""), _write_words),
    "ini": (_read_ini, _write_ini),
    "toml": (tomllib.loads, lambda values: tomlkit.dumps(values)),
    "yaml": (lambda text: yaml.safe_load(text), lambda values: yaml.safe_dump(values)),
    "xml": (_read_xml, _write_xml),
}


def parse(settings: ToolSettings, data: bytes) -> Values:
    try:
        values = _FORMATS[settings.format][0](data.decode("utf-8-sig")) or {}
    except ValueError, configparser.Error, yaml.YAMLError, ElementTree.ParseError, RecursionError:
        # The error would quote the line, and that may hold a credential.
        raise Unreadable(f"it is not valid {settings.format.upper()} in UTF-8") from None
    if not isinstance(values, dict):
        raise Unreadable("it holds no settings")
    return values


def copy(settings: ToolSettings, found: Iterable[Values], clean: Clean) -> bytes:
    """Of the settings `found`, a later one wins. Empty if nothing is left."""
    merged: Values = {}
    for values in found:
        merged = _merged(merged, values)
    kept = _kept(merged, "", list(map(_plain, settings.keys)), clean)
    return _FORMATS[settings.format][1](kept).encode() if kept else b""


def _plain(key: str) -> str:
    """Tools take `no-index`, `no_index` or `noIndex`."""
    return re.sub("[-_]", "", key.lower())


def _merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> Values:
    both = (key for key in over if all(isinstance(one.get(key), dict) for one in (under, over)))
    return {**under, **over, **{key: _merged(under[key], over[key]) for key in both}}


def _kept(value: Any, path: str, keys: Sequence[str], clean: Clean) -> Any:
    """None if nothing of it is."""
    if isinstance(value, dict):
        names = (name for name in value if credentials.is_harmless_key(str(name)))
        inner = {name: _kept(value[name], f"{path}.{name}", keys, clean) for name in names}
        return {key: one for key, one in inner.items() if one is not None} or None
    if isinstance(value, list):
        listed = [_kept(one, path, keys, clean) for one in value]
        return [one for one in listed if one is not None] or None
    name = path[1:].lower().replace('"', "")
    if not any(fnmatchcase(f"{_plain(name)}.", f"{key}.*") for key in keys):
        return None
    return clean(name.rpartition(".")[2], value) if isinstance(value, str) else value
