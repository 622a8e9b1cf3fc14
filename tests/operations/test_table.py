"""Each built-in operation is declared once, and its faces agree with that."""

import inspect
from typing import get_type_hints, is_typeddict

import pytest

from realm import AsyncBox, Box
from realm.operations.table import BUILT_IN


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_operation_has_a_typed_result_and_the_sdk_has_its_defaults(name):
    operation = BUILT_IN[name]
    assert is_typeddict(get_type_hints(operation.perform)["return"])
    fields = operation.params.model_fields
    given = inspect.signature(getattr(Box, name)).parameters if hasattr(Box, name) else {}
    for key in fields.keys() & given.keys():
        if not fields[key].is_required():
            assert (given[key].default or None) in (fields[key].default or None, inspect._empty)


def test_the_async_sdk_has_every_method():
    public = {name for name in vars(Box) if not name.startswith("_")}
    assert public - set(vars(AsyncBox)) == {"interrupt"}
