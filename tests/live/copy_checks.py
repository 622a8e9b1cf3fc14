"""What the copy gives a user with any driver. A subclass needs a `user` who has chosen one."""

import os

from scaffolding import eventually, put
from user import GIT_CONFIG


class CopyChecks:
    def test_a_secret_is_a_stand_in_even_if_it_is_saved_later(self, user):
        put(user.project / ".env", "PORT=3000\nKEY=canary\n")
        assert user.out("pwd; cat .env").split() == [str(user.project), "PORT=3000", "KEY="]
        put(user.project / "app/.env", "LATE=canary\n")
        assert user.out("cat app/.env; echo KEY=mine >.env") == "LATE="
        assert (user.project / ".env").read_text() == "PORT=3000\nKEY=canary\n"

    def test_what_the_host_would_run_is_held_until_it_is_accepted(self, user):
        tasks = user.project / ".vscode/tasks.json"
        user.out("mkdir .vscode; echo '{}' >.vscode/tasks.json; echo plain >plain")
        assert (tasks.exists(), (user.project / "plain").read_text()) == (False, "plain\n")
        assert user.out("cat .vscode/tasks.json") == "{}"
        user.realm("accept", "--yes")
        assert tasks.read_text() == "{}\n"

    def test_files_cross_both_ways_while_a_job_runs(self, user):
        waiting = "echo >ready; while [ ! -s asked ]; do sleep 0.05; done; cat asked >answer"
        user.realm("run", "--detach", "--", "sh", "-c", f"{waiting}; sleep 99")
        eventually((user.project / "ready").exists)
        put(user.project / "asked", "hello")
        answer = user.project / "answer"
        eventually(lambda: answer.exists() and answer.read_text() == "hello")

    def test_a_dependency_folder_is_the_users_own_whenever_it_appears(self, user):
        for part in ("web", "api"):
            put(user.project / part / "package.json")
        early = put(user.project / "node_modules/a/index.js", "early")
        assert user.out("cat node_modules/a/index.js") == "early"
        late = put(user.project / "web/node_modules/b/index.js", "late")
        assert user.out("cat web/node_modules/b/index.js") == "late"
        user.out("mkdir -p api/node_modules/c; echo made >api/node_modules/c/index.js")
        made = user.project / "api/node_modules/c/index.js"
        files = " ".join(str(file) for file in (early, late, made))
        user.out(f"for file in {files}; do echo again >$file; done")
        assert [file.read_text() for file in (early, late, made)] == ["again\n"] * 3
        assert len(user.json("status")["dependencies"]) == 3

    def test_a_dependency_folder_that_the_user_replaces_or_removes_is_so_inside(self, user):
        put(user.project / "node_modules/a/index.js", "first")
        assert user.out("cat node_modules/a/index.js") == "first"
        user.outside("mv node_modules ../old")
        put(user.project / "node_modules/a/index.js", "second")
        assert user.out("cat node_modules/a/index.js") == "second"
        user.outside("rm -r node_modules")
        assert user.out("ls") == ""


class GitChecks:
    def test_git_reads_the_users_history_and_its_commits_come_out(self, user):
        put(user.home / ".gitconfig", GIT_CONFIG)
        put(user.home / ".config/git/ignore", "*.swp\n")
        user.outside("git init -q; echo one >README; git add -A; git commit -qm first; git gc -q")
        put(user.project / ".env", "KEY=canary\n")
        put(user.project / "README.swp")
        assert user.out("git status --short; git show HEAD:README") == "one"
        user.out("echo two >new; git add -A; git commit -qm second")
        seen = "git fsck; git log -1 --format='%an %s' --name-only; git status --short"
        assert user.outside(seen).split() == ["Test", "second", "new", "??", ".env"]
        user.outside("git commit -qm third --allow-empty")
        assert user.out("git log --format=%s").split() == ["third", "second", "first"]
        assert user.denied("echo >/run/realm/git/objects/planted")

    def test_a_hook_and_a_setting_that_git_would_run_are_held(self, user):
        user.outside("git init -q")
        user.out("echo true >.git/hooks/pre-commit; git config core.fsmonitor ./watch")
        assert not os.path.lexists(user.project / ".git/hooks/pre-commit")
        assert "fsmonitor" not in (user.project / ".git/config").read_text()
        held = {one["path"] for one in user.json("review")["held"]}
        assert held == {".git/config", ".git/hooks/pre-commit"}
