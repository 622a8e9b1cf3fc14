"""Puts a validation error into words that name the key and never its value."""

import difflib
from typing import Any

from pydantic import ValidationError

from realm.ports import Model

_UNQUOTED = {"int_type": "a whole number", "float_type": "a number", "bool_type": "true or false"}


def describe(
    error: ValidationError, model: type[Model], *above: str
) -> tuple[tuple[str, ...], str, str]:
    """The key of the first fault, what is wrong with it, and the fix."""
    first = error.errors()[0]
    key = (*above, *(part for part in first["loc"] if isinstance(part, str)))
    name = ".".join(key)
    if first["type"] == "missing":
        return key, f"{name} is missing", f"set {name}"
    if first["type"] == "extra_forbidden":
        table: Any = model
        for part in key[len(above) : -1]:
            table = table.model_fields[part].annotation
        return (
            key,
            f"unknown key {name}",
            suggest(key[-1], list(getattr(table, "model_fields", ()))),
        )
    rule = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if first["type"] in _UNQUOTED and isinstance(first["input"], str):
        rule = f"it should be {_UNQUOTED[first['type']]}, with no quotes"
    return key, f"bad value for {name}", rule


def suggest(word: str, known: list[str]) -> str:
    if near := difflib.get_close_matches(word.lower(), known, n=1):
        return f"did you mean {near[0]}?"
    return f"remove it; the choices are: {', '.join(known) or 'none'}"
