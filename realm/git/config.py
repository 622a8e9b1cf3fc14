"""git's config format: read as git reads it, and changed without touching any other line."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

#: Section, subsection and name. The first and last are in lower case.
Key = tuple[str, str | None, str]
Values = dict[Key, list[str]]

_TOKEN = re.compile(
    r"""(?P<blank>[ \t\r]*(?:[#;][^\n]*)?(?:\n|\Z))
    |[ \t\r]*\[(?P<section>[A-Za-z0-9.-]+)(?:[ \t]+"(?P<sub>(?:[^"\\\n]|\\[^\n])*+)")?\]
        (?:[ \t\r]*\n)?
    |[ \t\r]*(?P<name>[A-Za-z][A-Za-z0-9-]*)[ \t]*
        (?:=(?P<value>(?:[^"\\\n#;]|\\\r?\n|\\.|"(?:[^"\\\n]|\\\r?\n|\\.)*+")*+)(?:[#;][^\n]*)?|\r?)
        (?:\n|\Z)""",
    re.VERBOSE,
)
_PIECE = re.compile(r'\\\r?\n|\\.|"|[ \t\r]|[^\\" \t\r]+')
_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\b": "\b", "\\\\": "\\", '\\"': '"'}
_QUOTING = str.maketrans({plain: escaped for escaped, plain in _ESCAPES.items()})


class _Line(NamedTuple):
    text: str
    section: tuple[str, str | None]
    #: "[" for a header, and "" for a comment or a blank line.
    name: str = ""
    value: str = ""


def _unquote(raw: str) -> str:
    value, spaces, quoted = "", "", False
    for piece in _PIECE.findall(raw):
        if piece in " \t\r" and not quoted:
            spaces += piece if value else ""
            continue
        value, spaces = value + spaces, ""
        if piece == '"':
            quoted = not quoted
        elif not piece.endswith("\n"):
            value += _ESCAPES[piece] if piece[0] == "\\" else piece
    return value


def _lines(data: bytes) -> Iterator[_Line]:
    text, at = data.decode("utf-8-sig", "surrogateescape"), 0
    section: tuple[str, str | None] = ("", None)
    while at < len(text):
        if not (token := _TOKEN.match(text, at)) or "\0" in token[0]:
            raise ValueError("not a git config file")
        at = token.end()
        if token["section"]:
            name, dot, old_style = token["section"].lower().partition(".")
            given = token["sub"] and re.sub(r"\\(.)", r"\1", token["sub"])
            section = (
                name,
                (old_style if dot else None) if given is None else old_style + dot + given,
            )
            yield _Line(token[0], section, "[")
        elif token["name"]:
            try:
                value = "true" if token["value"] is None else _unquote(token["value"])
            except KeyError:
                raise ValueError("not a git config file") from None
            yield _Line(token[0], section, token["name"].lower(), value)
        else:
            yield _Line(token[0], section)


def entries(data: bytes) -> list[tuple[Key, str]]:
    """In the file's order. Raises ValueError if git could not read it either."""
    lines = (line for line in _lines(data) if line.name not in ("", "["))
    return [((*line.section, line.name), line.value) for line in lines]


def expanded(path: str, home: str) -> str:
    return home + path[1:] if path.startswith("~/") else path


def parse(data: bytes | None) -> Values | None:
    """None if git could not read it either."""
    values: Values = {}
    try:
        for key, value in entries(data or b""):
            values.setdefault(key, []).append(value)
    except ValueError:
        return None
    return None if data is None else values


def _entry(key: Key, value: str) -> _Line:
    text = value.translate(_QUOTING)
    if value != value.strip() or re.search("[#;\r]", value):
        text = f'"{text}"'
    return _Line(f"\t{key[2]} = {text}\n", key[:2], key[2], value)


def _header(section: str, sub: str | None) -> _Line:
    quoted = "" if sub is None else ' "' + re.sub(r'["\\]', r"\\\g<0>", sub) + '"'
    return _Line(f"[{section}{quoted}]\n", (section, sub), "[")


def edit(data: bytes, changes: Mapping[Key, list[str]]) -> bytes:
    """Give each key exactly those values. A section that this empties goes too."""
    if not changes:
        return data
    lines = list(_lines(data if data.endswith(b"\n") or not data else data + b"\n"))
    added: dict[tuple[str, str | None], list[_Line]] = {}
    for key, values in changes.items():
        added.setdefault(key[:2], []).extend(_entry(key, value) for value in values)
    lines = [line for line in lines if (*line.section, line.name) not in changes]
    last = {line.section: index for index, line in enumerate(lines) if line.name}
    result = []
    for index, line in enumerate(lines):
        more = added.get(line.section) if last.get(line.section) == index else None
        if line.name != "[" or more != []:
            result += [line, *(more or ())]
    for section, more in added.items():
        if more and section not in last:
            result += [_header(*section), *more]
    return "".join(line.text for line in result).encode(errors="surrogateescape")


def dotted(key: Key) -> str:
    return ".".join(part for part in key if part is not None)
