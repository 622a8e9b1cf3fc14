import pytest
from scaffolding import put, script

from realm.client.connection import Caller
from realm.client.doctor import _Examination
from realm.kernel.errors import RealmError
from realm_bwrap import checks
from realm_bwrap.diagnosis import explain, locate
from realm_bwrap.limits import Confinement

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


@pytest.mark.parametrize(
    ("enforceable", "setting", "status", "fix"),
    [
        ("memory_mb processes", "", "pass", ""),
        ("memory_mb processes", "cpus = 1", "fail", "Delegate=cpu"),
        ("memory_mb processes cpus", "cpus = 1", "pass", ""),
        ("processes", "", "warn", "Delegate=cpu memory"),
        ("", "", "warn", "dbus-user-session"),
        ("", "processes = 99", "fail", "remove processes from [limits], or on cgroup v2"),
    ],
)
async def test_doctor_asks_only_for_the_limits_in_use(
    tmp_path, monkeypatch, enforceable, setting, status, fix
):
    async def apply(_self, _pid, wanted):
        return {name: value for name, value in wanted.items() if name in enforceable.split()}

    monkeypatch.setattr(Confinement, "apply", apply)
    put(tmp_path / "realm/config.toml", f"[limits]\n{setting}")
    project = put(tmp_path / "home/project/file").parent
    env = {"HOME": str(project.parent), "REALM_HOME": str(tmp_path / "realm")}
    finding = await checks.limits(_Examination(Caller(str(project), env)))
    assert (finding.status, fix in (finding.fix or "")) == (status, True)
