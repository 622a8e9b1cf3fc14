"""Other tools' repositories cross whole or not at all."""

import pytest
from sync.pair import Synced


@pytest.mark.parametrize("name", [".hg", ".jj"])
def test_changes_to_different_files_of_one_are_a_conflict(tmp_path, name):
    with Synced(tmp_path) as pair:
        pair.run(pair.folder, f"mkdir {name}; cd {name}; echo old | tee a b")
        pair.sync()
        pair.run(pair.folder, f"echo mine >{name}/a")
        pair.run(pair.files, f"echo theirs >{name}/b")
        pair.sync()
        assert pair.run(pair.folder, f"cat {name}/*") == pair.run(pair.files, f"cat {name}/*")
        assert (pair.run(pair.folder, f"cat {name}/*"), pair.held()) == ("mine\nold", [f"{name}/b"])


def test_a_sessions_files_are_held_with_its_commit(tmp_path):
    with Synced(tmp_path) as pair:
        pair.run(pair.folder, "git init -qb main; git commit -q --allow-empty -m 0")
        pair.sync()
        pair.run(pair.folder, "git checkout -qb other")
        pair.run(pair.files, "echo theirs >a; git add a; git commit -qm a")
        pair.sync()
        assert (pair.run(pair.folder, "git status -s; ls"), "a" in pair.held()) == ("", True)
