import sys

import pytest
from scaffolding import install_plugin

from realm.kernel.errors import RealmError
from realm.kernel.registry import Group
from realm.ports import SandboxDriver

GOOD = "from realm.testing import FakeDriver as Driver"


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def install(package, source, name="mine"):
        names.append(package)
        install_plugin(tmp_path, package, source, {"test.group": {name: "Driver"}})

    yield install
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def group():
    return Group("test.group", "sandbox driver", SandboxDriver)


@pytest.mark.parametrize("source", ["import absent_module", "raise SystemExit(3)", "Driver = 1"])
def test_a_broken_plugin_is_named_and_breaks_no_other(install, group, source):
    install("bad_package", source, "bad")
    install("good_package", GOOD)
    assert group.load("mine").__name__ == "FakeDriver"
    assert "bad_package" not in sys.modules
    with pytest.raises(RealmError, match="PLUGIN_BROKEN") as error:
        group.load("bad")
    assert "bad_package" in error.value.fix


def test_a_plugin_installed_later_is_found(install, group):
    with pytest.raises(RealmError, match="PLUGIN_NOT_FOUND"):
        group.load("mine")
    install("late_package", GOOD)
    assert issubclass(group.load("mine"), SandboxDriver)


def test_a_near_name_is_suggested(install, group):
    install("good_package", GOOD)
    with pytest.raises(RealmError) as error:
        group.load("mien")
    assert error.value.fix == "did you mean 'mine'?"


def test_two_packages_cannot_share_a_name(install, group):
    install("first", GOOD)
    install("second", GOOD)
    with pytest.raises(RealmError, match="both offer"):
        group.load("mine")
