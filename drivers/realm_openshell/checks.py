"""The doctor check of the `openshell` driver."""

from realm.ports import Examination, Finding
from realm_openshell import machine
from realm_openshell.driver import OpenShellDriver


async def openshell(examination: Examination) -> Finding:
    driver = examination.selected("openshell")
    if not isinstance(driver, OpenShellDriver):
        return Finding("skip", "the openshell driver is not in use")
    await driver.probe()
    if driver.selinux:
        return Finding("warn", machine.SELINUX_PROBLEM, machine.SELINUX_FIX)
    version = ".".join(map(str, await driver.cli.version()))
    return Finding("pass", f"OpenShell {version}; its gateway and Podman answer")
