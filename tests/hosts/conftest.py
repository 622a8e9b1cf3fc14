from dataclasses import replace

import pytest
from scaffolding import script
from user import PROGRAM, SYSTEM_PATH

from realm_hosts import checks, claude_settings, codex, gemini, opencode
from realm_hosts.host import APPROVE_TOOLS, Target
from realm_hosts.installs import Installs


class Machine:
    """Installs without the command line."""

    def __init__(self, folder, home, workspace):
        self.folder = folder
        self.installs = Installs(folder / "installs", f"{folder}/bin:{SYSTEM_PATH}")
        self.here = Target(str(workspace), str(home), {}, PROGRAM)

    def install(self, host, **changes):
        target = replace(self.here, **{"agreed": frozenset([APPROVE_TOOLS])} | changes)
        (plan := self.installs.adding(host, target)).write()
        return plan

    def uninstall(self, host, **changes):
        self.installs.removing(self.installs.at(host, replace(self.here, **changes))).write()

    def doctor(self, **changes):
        return checks.judge(self.installs, replace(self.here, **changes))


@pytest.fixture
def machine(tmp_path, home, workspace, monkeypatch):
    monkeypatch.setattr(claude_settings, "MANAGED", f"{tmp_path}/etc/claude-code")
    for module in (codex, gemini, opencode):
        monkeypatch.setattr(module, "SYSTEM", tmp_path / "etc" / module.SYSTEM.name)
    script(tmp_path / "bin/claude", "echo No installation issues found.")
    return Machine(tmp_path, home, workspace)
