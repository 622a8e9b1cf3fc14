"""What is installed and what is set. Neither needs a daemon."""

from contextlib import suppress
from typing import Any

from realm.client.connection import Caller
from realm.kernel import plugins
from realm.kernel.errors import RealmError
from realm.kernel.registry import package_of
from realm.ports import Operation
from realm.settings import loading, selection


def drivers(caller: Caller) -> dict[str, Any]:
    chosen = loading.for_workspace(caller.folders, caller.workspace).settings
    rows = []
    for kind, group in selection.GROUPS.items():
        for point in group.points():
            row: dict[str, Any] = {
                "name": point.name,
                "kind": kind,
                "package": package_of(point),
                "selected": getattr(chosen, kind) == point.name,
                "capabilities": [],
                "error": None,
            }
            try:
                row["capabilities"] = sorted(getattr(group.load(point.name), "capabilities", ()))
            except RealmError as error:
                row["error"] = error.as_dict()
            rows.append(row)
    return {"drivers": rows}


def operations(caller: Caller) -> dict[str, Operation[Any]]:
    """Those that are for a model. One named `NAME.…` goes with the driver of that name."""
    chosen = loading.for_workspace(caller.folders, caller.workspace).settings
    installed = {name for group in selection.GROUPS.values() for name in group.names()}
    unused = installed - {chosen.driver, chosen.runtime, chosen.bridge}
    found = {}
    for name in plugins.OPERATIONS.names():
        # `realm doctor` reports one that does not load.
        with suppress(RealmError):
            if name.partition(".")[0] not in unused and plugins.OPERATIONS.load(name).description:
                found[name] = plugins.OPERATIONS.load(name)
    return found


def _origin(loaded: loading.Loaded, key: tuple[str, ...]) -> str:
    """The file that set it. A list that adds up may come from several."""
    if key[0] != "drivers" and key[-1] in loading.LISTS:
        paths = [path for path, one in loaded.tables.items() if key in dict(loading.leaves(one))]
        return ", ".join(map(str, paths)) or "default"
    return str(loaded.origin(*key) or "default")


def config(caller: Caller) -> dict[str, Any]:
    files = loading.files(caller.folders, caller.workspace)
    loaded = loading.for_workspace(caller.folders, caller.workspace)
    values = loaded.settings.model_dump(mode="json")
    values["limits"] |= loaded.settings.limits.with_defaults()
    values["drivers"] = {
        choice.name: table
        for choice in selection.select(loaded).choices()
        if (table := choice.settings.model_dump(mode="json"))
    }
    return {
        "settings": [
            {"key": ".".join(key), "value": value, "origin": _origin(loaded, key)}
            for key, value in loading.leaves(values)
            if value != {}
        ],
        "enclosing": [
            {"key": ".".join(key), "value": value, "origin": str(path), "project": project.root}
            for project in loaded.enclosing
            for path, table in project.loaded.tables.items()
            for key, value in loading.leaves(table)
            if key in (("files", "hide"), ("files", "read_only")) and value
        ],
        "files": list(map(str, files)),
        "untrusted": loaded.untrusted,
        "state": caller.folders.state,
    }
