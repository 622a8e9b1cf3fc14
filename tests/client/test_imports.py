import subprocess
import sys

import pytest

HEAVY = {"trio", "pydantic"}


@pytest.mark.parametrize(
    ("module", "too_slow"),
    [
        ("realm.cli.foreground", {*HEAVY, "click", "json", "socket", "typing", "enum", "ctypes"}),
        ("realm_hosts.claude_code", {*HEAVY, "click", "json", "socket", "typing", "enum"}),
        ("realm.guest.init", {*HEAVY, "json", "socket", "typing", "enum"}),
        ("realm.client.box", {*HEAVY, "click"}),
        ("realm.cli.app", HEAVY),
        ("realm.sandbox.status", {"trio"}),
    ],
)
def test_what_starts_often_imports_little(module, too_slow):
    import realm

    paths = [*(realm.__path__[0] + up for up in ("/..", "/../plugins")), *sys.path]
    code = f"import sys; sys.path += {paths!r}; import {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", code], text=True).split()
    assert module in loaded
    assert not too_slow & set(loaded)
