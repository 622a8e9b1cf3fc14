import os

import pytest

from realm.kernel.errors import RealmError

START = r"""
    mkdir -p src/deep empty locked; echo one >src/a; echo two >src/deep/b; echo x >locked/f
    echo '#!/bin/sh' >run; chmod 750 run; chmod 555 locked; : >nothing
    ln -s gone dangling; ln -s /etc outside; printf x >"$(printf 'odd\n\377 name')"
    head -c 700000 /dev/urandom >large
"""


@pytest.mark.parametrize(
    "script",
    [
        "chmod u+w locked; rm -rf ./*",
        "rm -r src; echo file >src; rm run; mkdir -p run/now",
        "rm -r src; ln -s /tmp src; rm outside; mkdir outside; ln -sf other dangling",
        "mv src moved; echo more >>moved/deep/b; mkdir src; echo new >src/a",
        "chmod 600 run; chmod 700 empty; chmod u+w locked; rm locked/f; chmod 555 locked",
        "printf y | dd of=large bs=1 seek=300000 conv=notrunc; echo filled >nothing",
        "touch -r src/a ref; echo eno >src/a; touch -r ref src/a; rm ref",
    ],
)
@pytest.mark.parametrize("watched", [True, False])
def test_undo_is_exact_and_can_itself_be_taken_back(project, script, watched):
    project.edit(START)
    project.recorder.watcher.source.trouble = None if watched else "it is not watched"
    before = project.snapshot()
    project.step(script)
    after = project.snapshot()
    saved = project.undo()["saved"]
    assert project.snapshot() == before
    project.restart()
    project.restore(saved)
    assert project.snapshot() == after


def test_only_what_differs_is_written_and_with_a_fresh_mtime(project):
    project.edit("echo 1 >same; echo 1 >changed; touch -d 2001-01-01 same changed")
    project.step("echo 2 >changed")
    project.undo()
    assert project.edit("find . -type f -newermt 2002-01-01") == "./changed\n"


def test_undo_goes_back_step_by_step_and_keeps_the_users_edits(project):
    project.step("mkdir d; echo 1 >d/a")
    project.edit("echo mine >d/mine")
    project.step("echo 2 >d/a")
    project.undo()
    assert project.edit("cat d/*") == "1\nmine\n"
    project.undo()
    assert project.edit("cat d/*") == "mine\n"
    with pytest.raises(RealmError, match="NOTHING_TO_UNDO"):
        project.undo()


@pytest.mark.parametrize(("edit", "named"), [("echo mine >d/a", "d/a"), ("rm -r d", "d")])
def test_an_edit_of_the_same_file_stops_undo_and_a_path_takes_the_rest(project, edit, named):
    project.edit("mkdir d; echo 1 >d/a; echo 1 >d/gone; echo 1 >b")
    project.step("echo 2 >d/a; rm d/gone; echo 2 >b")
    project.edit(edit)
    before = project.snapshot()
    with pytest.raises(RealmError, match=f"since: {named}.*UNDO_CONFLICT"):
        project.undo()
    assert project.snapshot() == before
    project.undo("b")
    assert project.edit("cat b") == "1\n"


def test_a_restore_of_one_path_brings_back_its_folders_and_can_be_undone(project):
    project.edit("mkdir -p a/b; echo 1 >a/b/c; echo 1 >a/d")
    project.checkpoint("good")
    project.edit("rm -r a")
    project.restore("good", "a/b/c")
    assert project.edit("find . -type f") == "./a/b/c\n"
    project.undo()
    assert project.snapshot() == {}


@pytest.mark.parametrize("setup", ["", "git update-index --index-version 4", "sha256"])
def test_git_status_is_neither_a_step_nor_a_conflict_but_staging_is(project, setup):
    project.edit("git init -q --object-format=sha256" if setup == "sha256" else "git init -q")
    project.edit("echo 1 >a; echo 1 >b; git add .; git commit -qm one")
    project.edit(setup.replace("sha256", ""))
    project.step("echo 2 >a; git commit -qam two")
    commit, index = project.edit("git rev-parse HEAD").strip(), project.snapshot()[".git/index"]
    assert project.step("touch -d 2001-01-01 b; git status") is None
    assert project.snapshot()[".git/index"] != index
    project.undo()
    assert project.edit("git log --format=%s; git status -s; cat a") == "one\n1\n"
    assert project.edit(f"git cat-file -t {commit}") == "commit\n"
    assert project.step("git rm -q --cached a") is not None


def test_what_is_left_out_is_never_touched(project):
    project.use(max_file_mb=1, exclude=["*.log", "/build"], include=["kept.bin"])
    first = project.checkpoint()
    project.step(
        """mkdir -p app/node_modules env target build src/build; mkfifo pipe
        touch app/node_modules/x env/pyvenv.cfg target/CACHEDIR.TAG build/x src/build/x app/a.log
        head -c 2000000 /dev/zero | tee big.bin >kept.bin"""
    )
    assert "big.bin" in project.recorder.notices[0]
    project.restore(first)
    assert sorted(project.edit("find . ! -type d").split()) == [
        "./app/a.log",
        "./app/node_modules/x",
        "./big.bin",
        "./build/x",
        "./env/pyvenv.cfg",
        "./pipe",
        "./target/CACHEDIR.TAG",
    ]


def test_a_folder_that_stops_being_left_out_is_not_deleted_by_going_back(project):
    project.use(exclude=["data"])
    project.edit("mkdir data; echo precious >data/x")
    first = project.checkpoint()
    project.use()
    assert project.restore(first)["not_covered"] == ["data"]
    assert project.edit("cat data/x") == "precious\n"


def test_a_write_through_a_hard_link_is_seen_under_every_name(project):
    project.edit("echo 1 >a; ln a b")
    step = project.step("echo 2 >>b")
    assert sorted(project.recorder.store.changes(step)) == ["a", "b"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read anything")
def test_an_unreadable_file_is_reported_and_left(project):
    project.edit("echo 1 >a")
    project.step("chmod 0 a")
    assert project.undo()["not_covered"] == ["a"]


def test_a_workspace_that_is_too_large_names_its_largest_folder(project):
    project.use(max_workspace_mb=1)
    project.edit("mkdir -p data/raw; truncate -s 5M data/raw/x")
    with pytest.raises(RealmError, match=r"data/raw \(5 MB\).*HISTORY_TOO_LARGE") as error:
        project.checkpoint()
    assert 'exclude = ["/data/raw"]' in error.value.fix
    project.use(max_workspace_mb=1, exclude=["/data/raw"])
    assert project.checkpoint() == 1


def test_the_loss_of_a_file_that_was_left_out_is_a_step_that_says_so(project):
    project.use(max_file_mb=1)
    project.edit("truncate -s 2M big")
    project.step("echo good >work")
    project.step("rm big")
    assert "cannot bring back big" in project.recorder.notices[-1]
    assert (project.undo()["not_covered"], project.edit("cat work")) == (["big"], "good\n")


def test_partial_undos_leave_the_rest_of_their_steps_to_a_plain_one(project):
    project.edit("echo 1 >a")
    project.step("echo 2 >a")
    project.step("echo 3 >a; touch b")
    project.undo("a")
    project.undo("a")
    project.undo()
    assert project.edit("ls; cat a") == "a\n1\n"


def test_an_earlier_step_can_be_undone_alone(project):
    first = project.step("touch a")
    project.step("touch b")
    project.restorer.undo([], False, None, first)
    assert project.edit("ls") == "b\n"


def test_restoring_a_path_that_never_existed_is_an_error(project):
    with pytest.raises(RealmError, match="knows no typo"):
        project.restore(project.checkpoint(), "typo")
