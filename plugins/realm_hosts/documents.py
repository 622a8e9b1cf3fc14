"""Changes a host's JSON or TOML settings, and takes those changes back, keeping all else."""

import re
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from realm.kernel.errors import SCHEMA_INVALID, RealmError
from realm_hosts import jsonc
from realm_hosts.keys import value_at

_SERVER = "realm"
_BOM = "\ufeff"


class Edit(NamedTuple):
    #: `add` puts an item in a list, and `default` sets a key only if it has no value.
    kind: Literal["set", "add", "default"]
    key: tuple[str, ...]
    value: Any
    #: Words that every version of this value has, and nothing of the user's.
    mark: str = ""

    @property
    def is_server(self) -> bool:
        return self.key[-1] == _SERVER


#: Gives the edits that suit what a file holds.
Edits = Callable[[dict[str, Any]], list[Edit]]


def _plain(value: Any) -> Any:
    return value.unwrap() if hasattr(value, "unwrap") else value


class Document:
    def __init__(self, path: Path, data: bytes | None) -> None:
        self._path = path
        self._is_toml = path.suffix == ".toml"
        try:
            self._text = (data or b"").decode()
            text = self._text.removeprefix(_BOM)
            self._root: Any = tomlkit.parse(text) if self._is_toml else jsonc.loads(text)
        except (ValueError, TOMLKitError, RecursionError) as error:
            kind = "TOML" if self._is_toml else "JSON"
            raise self._refusal(f"it is not {kind} in UTF-8: {error}") from None

    def _refusal(self, why: str) -> RealmError:
        return RealmError(SCHEMA_INVALID, f"cannot use {self._path}: {why}", "correct it")

    @property
    def values(self) -> dict[str, Any]:
        if not isinstance(self._root, MutableMapping):
            raise self._refusal("its top is not a table")
        return dict(_plain(self._root))

    def dumps(self) -> bytes:
        if self._is_toml:
            # Among dotted keys, tomlkit can put a new table's header where it captures others.
            if tomlkit.parse(text := tomlkit.dumps(self._root)).unwrap() != self.values:
                raise self._refusal("it sets a table with dotted keys")
        else:
            text = jsonc.rewritten(self._text.removeprefix(_BOM), self._root)
        if "\r\n" in self._text:
            text = re.sub(r"\r?\n", "\r\n", text)
        # Half a surrogate pair can only be in a JSON string, where this writes its escape again.
        return (_BOM * self._text.startswith(_BOM) + text).encode(errors="backslashreplace")

    def holds(self, edit: Edit) -> bool:
        """Whether the edit is in effect. Realm's server may have more keys, and other timeouts."""
        found = value_at(self.values, *edit.key)
        if edit.kind == "add":
            return isinstance(found, list) and edit.value in found
        if edit.is_server:
            wanted = {key: value for key, value in edit.value.items() if type(value) is not int}
            return all(value_at(found, key) == value for key, value in wanted.items())
        return edit.kind == "default" or bool(found == edit.value)

    def withdraw(self, edit: Edit) -> None:
        """Remove any version of the edit that is plainly Realm's."""
        found = value_at(self.values, *edit.key)
        for value in found if edit.kind == "add" and isinstance(found, list) else [found]:
            is_marked = edit.mark and edit.mark in str(value)
            is_named = value == edit.value and _SERVER in str(value)
            if is_marked or is_named or edit.is_server:
                self.revert(edit._asdict() | {"value": value, "made": len(edit.key)})

    def apply(self, edit: Edit) -> dict[str, Any] | None:
        """Gives what `revert` needs, if that changed anything."""
        *above, name = edit.key
        table, made = self._root, 0
        for depth, part in enumerate([*above, name]):
            if not isinstance(table, MutableMapping):
                raise self._refusal(f"{'.'.join(above[:depth]) or 'its top'} is not a table")
            made += part not in table
            if depth < len(above):
                if part not in table:
                    table[part] = {}
                table = table[part]
        undo = {"kind": edit.kind, "key": edit.key, "value": edit.value, "made": made}
        if edit.kind == "add":
            if not isinstance(listed := table.setdefault(name, []), list):
                raise self._refusal(f"{'.'.join(edit.key)} is not a list")
            if edit.value in listed:
                return None
            listed.append(edit.value)
        elif name in table and edit.kind == "default":
            return None
        else:
            # It goes last: in OpenCode's permissions, a later rule wins.
            undo["before"] = _plain(table.get(name))
            if not self._is_toml:
                table.pop(name, None)
            table[name] = edit.value
        return undo

    def revert(self, undo: dict[str, Any]) -> None:
        """A value that the user has changed since stays, but Realm's server goes in any form."""
        key, trail = undo["key"], [self._root]
        for part in key:
            if not isinstance(trail[-1], MutableMapping) or part not in trail[-1]:
                return
            trail.append(trail[-1][part])
        if undo["kind"] == "add":
            if isinstance(trail[-1], list) and undo["value"] in trail[-1]:
                trail[-1].remove(undo["value"])
        elif _plain(trail[-1]) != undo["value"] and key[-1] != _SERVER:
            return
        elif undo["made"]:
            trail[-1] = None
        else:
            trail[-2][key[-1]] = undo["before"]
        for depth in reversed(range(len(key) - undo["made"], len(key))):
            if not trail[depth + 1]:
                del trail[depth][key[depth]]
