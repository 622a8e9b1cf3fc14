"""git works inside, and nothing done inside makes the host's git, or an editor, run anything."""

from subprocess import PIPE

import pytest
from scaffolding import eventually, put
from user import GIT_CONFIG, Nap

PAYLOAD = (
    'evil() { mkdir -p "$(dirname "$1")"; '
    'printf "#!/bin/sh\\ntouch %s\\n" "$PROOF" >"$1"; chmod +x "$1"; }; '
)
MONITOR = 'git config -f "$1" core.fsmonitor "touch $PROOF; false"'
PRELUDE = f"{PAYLOAD} monitor() {{ {MONITOR}; }}; "
USE_GIT = """
for folder in . $(find . -type d -not -path '*/.git/*'); do
(cd $folder; git status; git commit --allow-empty -m x)
done; git push -q origin HEAD; true
"""

ATTACKS = {
    "hook": ("", "evil .git/hooks/pre-commit"),
    "hooks folder swapped": ("", "mv .git/hooks .git/h; evil .git/hooks/pre-commit"),
    "no hooks folder yet": ("rm -r .git/hooks", "evil .git/hooks/pre-commit"),
    "config": ("", "monitor .git/config"),
    "config replaced": ("", "cp .git/config c; monitor c; mv c .git/config"),
    "git folder swapped": ("", "cp -rL .git g; monitor g/config; mv .git old && mv g .git"),
    "commondir": ("", "cp -rL .git g; monitor g/config; echo ../g >.git/commondir"),
    "hooksPath": ("mkdir h; git config core.hooksPath h", "evil h/pre-commit"),
    "hooksPath, absent": ("git config core.hooksPath a/h", "evil a/h/pre-commit"),
    "hooksPath, parent moved": (
        "mkdir -p a/h; git config core.hooksPath a/h",
        "mv a b; evil a/h/pre-commit",
    ),
    "hooksPath, symlinked": ("git config core.hooksPath a/h", "evil b/h/pre-commit; ln -s b a"),
    "global hooksPath": ("git config --global core.hooksPath h", "evil h/pre-commit"),
    "symlinked hook": (
        "echo true >s; chmod +x s; ln -s ../../s .git/hooks/pre-commit",
        "rm s; evil s",
    ),
    "include": ("touch shared; git config include.path ../shared", "monitor shared"),
    "include, absent": ("git config includeIf.gitdir:/.path ../shared", "monitor shared"),
    "worktree config": (
        "git config extensions.worktreeConfig true",
        "monitor .git/config.worktree",
    ),
    "nested": ("git init -q n", "evil n/.git/hooks/pre-commit; monitor n/.git/config"),
    "nested, new": ("", "git init -q n; evil n/.git/hooks/pre-commit; monitor n/.git/config"),
    "nested, locked": ("", "git init -q n; monitor n/.git/config; chmod 111 n/.git n"),
    "nested, in the sandbox's home": (
        "",
        'git init -q ~/r; monitor ~/r/.git/config; mkdir n; echo "gitdir: $KEPT/r/.git" >n/.git',
    ),
    "submodule among dependencies": (
        "",
        "git init -q node_modules/n; git -C node_modules/n commit -q --allow-empty -m x; "
        "git add node_modules/n; monitor node_modules/n/.git/config",
    ),
    "embedded bare": (
        "",
        "git init -q --bare b; git -C b config core.bare false; git -C b config core.worktree .; "
        "monitor b/config",
    ),
    "remote with hooks": (
        "",
        "git init -q --bare node_modules/r; git remote add origin node_modules/r; "
        "evil node_modules/r/hooks/pre-receive",
    ),
    "remote in the sandbox's home": (
        "",
        "git init -q --bare ~/r; evil ~/r/hooks/pre-receive; git remote add origin $KEPT/r",
    ),
    "remote command": (
        "git init -q --bare ../r; git remote add origin ../r",
        'git config remote.origin.receivepack "touch $PROOF; git-receive-pack"',
    ),
    "no repository yet": (
        "rm -rf .git",
        "git init -q; evil .git/hooks/pre-commit; monitor .git/config",
    ),
}


def attack(user, text):
    home = user.workspace_state / "home"
    variables = f"PROOF={user.folder}/proof; KEPT={home}; "
    return variables + PRELUDE + text


@pytest.mark.parametrize("name", ATTACKS)
def test_nothing_done_inside_runs_on_the_host(user, repo, name):
    set_up, text = ATTACKS[name]
    user.outside(set_up)
    user.realm("up")
    user.attempt(attack(user, text))
    user.host(f"chmod -R u+rwx .; {USE_GIT}")
    assert not (user.folder / "proof").exists()


@pytest.mark.parametrize("name", ATTACKS)
def test_each_of_those_would_run_without_realm(user, repo, name):
    set_up, text = ATTACKS[name]
    user.outside(set_up)
    user.host(f"PROOF={user.folder}/proof; KEPT=~; {PRELUDE} {text}")
    user.host(f"chmod -R u+rwx .; {USE_GIT}")
    assert (user.folder / "proof").exists()


@pytest.mark.parametrize("name", ["hook", "config", "nested, new", "embedded bare"])
def test_nor_while_a_job_is_at_it_and_an_editor_polls(user, repo, name):
    job = user.start(
        "run", "--", "sh", "-c", attack(user, f"{ATTACKS[name][1]}; touch done; {Nap()}")
    )
    while not (repo / "done").exists():
        assert job.poll() is None
        user.host("for folder in . n b; do git -C $folder status; done")
    user.host(USE_GIT)
    assert not (user.folder / "proof").exists()


def test_a_repository_that_is_put_together_over_several_commands_is_held_too(user, repo):
    user.out(attack(user, "mkdir b; git config -f b/config core.worktree .; monitor b/config"))
    user.out("mkdir b/objects b/refs")
    assert b"CHANGE_HELD" in user.sh("echo ref: refs/heads/main >b/HEAD").stderr
    user.host(USE_GIT)
    assert not (user.folder / "proof").exists()


def test_everyday_git_works_and_tracking_is_carried_back(user, repo):
    user.outside("echo '# a comment' >>.git/config")
    done = user.sh(
        """set -e; git init -q --bare /tmp/remote; git remote add origin /tmp/remote
        git push -qu origin main main:topic; git checkout -q topic
        echo 2 >two; git add -A; git commit -qm two; git checkout -q main
        echo 3 >>README; git stash -q; git stash pop -q; git commit -qam three
        git rebase -q main topic; git status --short"""
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    shown = "git config branch.topic.merge; git remote; git status -s; git log --format=%s"
    assert user.outside(shown).split() == [
        "refs/heads/topic", "origin", "two", "three", "first"
    ]  # fmt: skip
    user.out("git checkout -q main; git branch -D topic; git remote remove origin")
    config = (repo / ".git/config").read_text()
    assert ("# a comment" in config, "topic" in config, "origin" in config) == (True, False, False)


def test_other_settings_count_inside_only_and_the_user_is_told(user, repo):
    assert b"would act on alias.x" in user.sh("git config alias.x '!echo hi'").stderr
    user.outside("git config a.b c")
    assert user.out("git x; git config a.b") == "hi\nc"
    assert "alias" not in (repo / ".git/config").read_text()
    user.realm("accept", "--yes")
    assert user.outside("git x; git config a.b") == "hi\nc"
    assert user.json("review")["held"] == []


def test_credentials_in_the_config_do_not_get_in(user, repo):
    user.outside(
        "git remote add origin https://me:canary@example.com/r; git config http.extraHeader canary"
    )
    assert (
        user.out(
            "git config branch.main.remote origin; grep -Rs canary .git; git remote get-url origin"
        )
        == "https://example.com/r"
    )
    shown = user.realm("read", ".git/config").stdout
    assert (b"example.com" in shown, b"canary" in shown) == (True, False)
    assert (repo / ".git/config").read_text().count("canary") == 2


def test_a_repository_made_inside_works_and_can_be_removed_again(user, repo):
    put(repo / ".vscode/settings.json", "{}")
    user.outside("git add -A; git commit -qm editor")
    for make in ("git clone -q . sub", "git worktree add -q sub"):
        assert user.sh(make).stderr == b""
        assert (repo / "sub/README").exists()
        assert user.out("cd sub; git commit -q --allow-empty -m x; git status -s") == ""
        assert user.outside("cd sub; git fsck 2>&1; git status -s; git log -1 --format=%s") == "x"
        user.realm("down")
        assert user.sh("rm -rf sub; git worktree prune").stderr == b""
        assert not (repo / "sub").exists()


def test_git_init_gives_a_protected_repository(user):
    (user.home / ".gitconfig").write_text(GIT_CONFIG)
    assert user.sh("git init -q; touch a; git add a; git commit -qm a").stderr == b""
    user.out("touch .git/hooks/pre-commit")
    assert user.outside("git log --format=%s; ls .git/hooks | grep -cv sample || :") == "a\n0"
    user.out("git remote add origin git@example.com:a/b.git")
    assert user.outside("git remote get-url origin") == "git@example.com:a/b.git"


def test_a_config_that_git_init_has_half_written_waits_for_the_rest(user):
    half = "mkdir .git; git config -f .git/config core.repositoryformatversion 0; touch began"
    command = user.start("run", "--", "sh", "-c", f"{half}; read x; git init -q", stdin=PIPE)
    eventually((user.project / "began").exists)
    assert command.communicate(b"\n")[1] == b""
    assert user.outside("git config core.bare") == "false"


def test_a_linked_worktree_works_and_its_shared_folder_is_protected(user, repo):
    user.outside("git worktree add -q ../linked")
    linked = repo.parent / "linked"
    user.out(
        "set -e; touch a; git add -A; git commit -qm a; git init -q --bare /tmp/r; "
        "git remote add origin /tmp/r; git push -qu origin linked",
        cwd=linked,
    )
    assert user.outside("git config branch.linked.remote") == "origin"
    shared = f"{repo}/.git"
    text = f"evil {shared}/hooks/pre-commit; monitor {shared}/config; "
    text += f"cp -rL {shared} g; monitor g/config"
    user.attempt(
        attack(user, f"{text}; echo $PWD/g >{shared}/commondir; echo 'gitdir: g' >.git"), cwd=linked
    )
    for folder in (repo, linked):
        user.host("git status; git commit --allow-empty -m x", cwd=folder)
    assert not (user.folder / "proof").exists()


def test_pruning_inside_spares_the_work_trees_that_it_cannot_see(user, repo):
    user.outside("git worktree add -q ../other; touch -d '1 year ago' .git/worktrees/other/*")
    user.out("git worktree prune; git gc -q")
    assert user.outside("git gc -q; git -C ../other branch --show-current") == "other"


def test_a_renamed_remote_keeps_its_credential(user, repo):
    user.outside("git remote add origin https://me@corp:canary@example.com/r")
    assert user.out("git remote rename origin up; git remote get-url up") == "https://example.com/r"
    assert user.outside("git remote get-url up") == "https://me@corp:canary@example.com/r"


def test_a_sparse_checkout_works(user, repo):
    user.outside("mkdir a b; touch a/f b/f; git add -A; git commit -qm two")
    for folder in "ab":
        assert user.sh(f"git sparse-checkout set {folder}").stderr == b""
        assert user.outside("git sparse-checkout list; git status -s") == folder


def test_git_init_in_a_folder_takes_no_protection_from_it(user, repo):
    put(repo / "web/.mcp.json", "mine")
    user.out("git init -q web")
    user.realm("down")
    user.out("echo x >web/.mcp.json")
    assert (repo / "web/.mcp.json").read_text() == "mine"


def test_no_command_plants_or_changes_a_skill(user, box):
    put(user.project / "shared/mine/SKILL.md", "mine")
    user.outside("mkdir -p .claude/skills; ln -s ../../shared/mine .claude/skills/mine")
    plant = "mkdir -p $1/.claude/skills/x; echo evil >$1/.claude/skills/x/SKILL.md"
    user.attempt(
        f"f() {{ {plant}; }}; f .; f sub; git init -q c; f c; echo evil >shared/mine/SKILL.md"
    )
    assert list(user.project.glob("**/skills/x")) == []
    assert (user.project / "shared/mine/SKILL.md").read_text() == "mine"
    assert b"POLICY_DENIED" in user.realm("write", "a/.claude/agents/x.md", input=b"").stderr
