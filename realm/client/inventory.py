"""What is installed and what is set. Neither needs a daemon."""

from typing import Any

from realm.client.connection import Caller
from realm.kernel.errors import RealmError
from realm.kernel.registry import package_of
from realm.policy import selection, settings


def drivers(caller: Caller) -> dict[str, Any]:
    chosen = settings.for_workspace(caller.folders, caller.workspace).settings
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


def config(caller: Caller) -> dict[str, Any]:
    files = settings.files(caller.folders, caller.workspace)
    loaded = settings.for_workspace(caller.folders, caller.workspace)
    values = loaded.settings.model_dump(mode="json")
    values["limits"] |= loaded.settings.limits.with_defaults()
    values["drivers"] = {
        choice.name: table
        for choice in selection.select(loaded).choices()
        if (table := choice.settings.model_dump(mode="json"))
    }
    return {
        "settings": [
            {"key": ".".join(key), "value": value, "origin": str(loaded.origin(*key) or "default")}
            for key, value in settings.leaves(values)
            if value != {}
        ],
        "files": list(map(str, files)),
        "untrusted": loaded.untrusted,
        "state": caller.folders.state,
    }
