"""Looks up a key in settings of any shape. On the fast path."""

lazy from typing import Any


def value_at(values: Any, *key: str) -> Any:
    """None if the key is absent, or something on the way to it is not a table."""
    for part in key:
        values = values.get(part) if isinstance(values, dict) else None
    return values
