import pytest
from scaffolding import put, script

from realm.kernel.errors import RealmError
from realm_bwrap.diagnosis import explain, locate

LOOPBACK = "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted"
NO_PERMISSION = "bwrap: No permissions to create a new namespace, likely because the kernel"


@pytest.mark.parametrize(
    ("said", "setting", "value", "fix"),
    [
        (LOOPBACK, "kernel/apparmor_restrict_unprivileged_userns", 1, '"/usr/bin/bwrap" flags='),
        (NO_PERMISSION, "kernel/unprivileged_userns_clone", 0, "unprivileged_userns_clone=1"),
        (NO_PERMISSION, "user/max_user_namespaces", 0, "max_user_namespaces=15000"),
        (NO_PERMISSION, "user/max_user_namespaces", 9, "allows user namespaces"),
    ],
)
def test_each_cause_of_no_user_namespaces_has_its_own_fix(tmp_path, said, setting, value, fix):
    put(tmp_path / setting, f"{value}\n")
    error = explain(said, "/usr/bin/bwrap", tmp_path)
    assert error.code == "USERNS_UNAVAILABLE"
    assert fix in error.fix


def test_any_other_failure_is_quoted(tmp_path):
    error = explain("bwrap: Can't find source path /x\n", "/usr/bin/bwrap", tmp_path)
    assert (error.code, error.reason[-19:]) == ("BWRAP_START_FAILED", "find source path /x")


def test_a_bwrap_outside_the_system_folders_runs_only_if_the_settings_name_it(tmp_path):
    planted = str(script(tmp_path / "bwrap", ""))
    with pytest.raises(RealmError, match="BWRAP_MISSING"):
        locate(None, str(tmp_path))
    assert locate(planted, "") == planted
