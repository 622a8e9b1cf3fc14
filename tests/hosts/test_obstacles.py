"""What would defeat an install refuses it, and fails the doctor's check if it comes later."""

import pytest
from history.project import snapshot
from scaffolding import put, script

from realm import RealmError

PROJECT, MANAGED = "home/code/project", "etc/claude-code/managed-settings"
SHELL_RULE = '[[rule]]\ntoolName = "%s"\ndecision = "allow"\npriority = %d'
DEFEATS = [
    ("claude-code", "home/.claude/settings.json", '{"disableAllHooks": true}'),
    ("claude-code", "home/.claude/settings.json", '{"env": {"CLAUDE_CODE_SIMPLE": "1"}}'),
    ("claude-code", "home/.claude/remote-settings.json", '{"allowManagedHooksOnly": true}'),
    ("claude-code", f"{MANAGED}.d/1.json", '{"allowManagedHooksOnly": true}'),
    ("claude-code", f"{MANAGED}.json", '{"strictPluginOnlyCustomization": ["hooks"]}'),
    ("claude-code", f"{MANAGED}.json", '{"strictPluginOnlyCustomization": true}'),
    ("claude-code", f"{MANAGED}.json", '{"sandbox": {"enabled": true}}'),
    ("claude-code", f"{PROJECT}/.claude/settings.local.json", "{ // mine\n}"),
    ("codex", f"{PROJECT}/.codex/config.toml", "features.shell_tool = true"),
    ("codex", f"{PROJECT}/.codex/config.toml", "mcp_servers.realm.enabled = false"),
    ("codex", "etc/codex/managed_config.toml", "features.shell_tool = true"),
    ("gemini", f"{PROJECT}/.gemini/settings.json", '{"policyPaths": ["mine"]}'),
    ("gemini", "etc/gemini-cli/settings.json", '{"mcp": {"excluded": ["realm"]}}'),
    ("gemini", "home/.gemini/mcp-server-enablement.json", '{"realm": {"enabled": false}}'),
    ("gemini", "etc/gemini-cli/policies/a.toml", SHELL_RULE % ("*", 1)),
    ("gemini", "home/.gemini/policies/a.toml", SHELL_RULE % ("run_shell_command", 999)),
    ("opencode", f"{PROJECT}/.opencode/opencode.json", '{"permission": {"bash": "ask"}}'),
    (
        "opencode",
        "home/.config/opencode/config.json",
        '{"permission": {"bash": "ask", "*": "ask"}}',
    ),
    ("opencode", "home/.config/opencode/agent/build.md", "---\npermission:\n  bash: allow\n---\n"),
    ("opencode", "etc/opencode/opencode.json", '{"permission": {"bash": {"git *": "allow"}}}'),
]
HARMLESS = [
    ("claude-code", "home/.claude/settings.json", '{"allowManagedHooksOnly": true}'),
    ("claude-code", f"{MANAGED}.json", '{"strictPluginOnlyCustomization": ["skills"]}'),
    ("codex", f"{PROJECT}/.codex/config.toml", "features.shell_tool = false"),
    ("gemini", "home/.gemini/policies/a.toml", SHELL_RULE % ("run_shell_command", 950)),
    (
        "opencode",
        "home/.config/opencode/config.json",
        '{"permission": {"*": "ask", "bash": "ask"}}',
    ),
    (
        "opencode",
        "home/.config/opencode/agent/build.md",
        "---\ntools:\n  bash: false\n---\nbash: x",
    ),
]


@pytest.mark.parametrize(("host", "name", "text"), DEFEATS)
def test_a_setting_that_defeats_an_install_is_named(machine, host, name, text):
    file = put(machine.folder / name, text)
    before = snapshot(machine.folder)
    with pytest.raises(RealmError, match="POLICY_DENIED") as refusal:
        machine.install(host)
    assert (snapshot(machine.folder), str(file) in refusal.value.reason) == (before, True)
    file.unlink()
    machine.install(host)
    assert machine.doctor().status == "pass"
    put(file, text)
    finding = machine.doctor()
    assert (finding.status, str(file) in finding.detail) == ("fail", True)


@pytest.mark.parametrize(("host", "name", "text"), HARMLESS)
def test_one_that_only_looks_like_it_is_not(machine, host, name, text):
    put(machine.folder / name, text)
    assert (machine.install(host).gaps, machine.doctor().status) == ([], "pass")


@pytest.mark.parametrize(
    ("host", "name", "value"),
    [
        ("claude-code", "CLAUDE_CODE_SAFE_MODE", "1"),
        ("opencode", "OPENCODE_DISABLE_PROJECT_CONFIG", "true"),
        ("opencode", "OPENCODE_PERMISSION", '{"*": "allow"}'),
    ],
)
def test_a_variable_that_defeats_an_install_is_named(machine, host, name, value):
    machine.install(host)
    finding = machine.doctor(env={name: value})
    assert (finding.status, name in finding.detail) == ("fail", True)


@pytest.mark.parametrize(
    ("host", "name", "text"),
    [
        ("codex", "home/.codex/work.config.toml", "features.shell_tool = true"),
        ("opencode", "home/.config/opencode/agents/a.md", "---\ntools: {bash: true}\n---\n"),
        ("cursor", "home/any", ""),
    ],
)
def test_a_shell_that_stays_for_some_uses_is_a_warning(machine, host, name, text):
    put(machine.folder / name, text)
    (gap,) = machine.install(host).gaps
    assert (machine.doctor().status, gap.reason in machine.doctor().detail) == ("warn", True)


def test_the_doctor_does_not_vouch_for_a_claude_code_that_it_could_not_ask(machine):
    machine.install("claude-code")
    script(machine.folder / "bin/claude", "exit 1")
    assert (machine.doctor().status, "could not ask" in machine.doctor().detail) == ("warn", True)


def test_an_install_that_has_been_changed_or_has_lost_its_program_fails(machine, home):
    program = script(machine.folder / "realm", "")
    machine.install("gemini", program=str(program))
    (home / ".gemini/policies/realm.toml").unlink()
    assert (machine.doctor().status, "lacks" in machine.doctor().detail) == ("fail", True)
    machine.install("gemini", program=str(program))
    program.unlink()
    assert (machine.doctor().status, "is gone" in machine.doctor().detail) == ("fail", True)


def test_another_projects_trouble_is_only_a_warning(machine, workspace):
    machine.install("opencode")
    (workspace / "opencode.json").unlink()
    assert (machine.doctor().status, machine.doctor(workspace="/").status) == ("fail", "warn")
