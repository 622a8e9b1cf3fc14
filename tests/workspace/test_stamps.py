import time

import pytest
from scaffolding import put

from realm.workspace.stamps import TICK_NS, FileStamps


def noted(path):
    time.sleep(2 * TICK_NS / 1e9)
    (stamps := FileStamps()).note(str(path))
    assert stamps.holds()
    return stamps


@pytest.mark.parametrize("name", ["file", "far/down/file"])
def test_an_absent_file_is_noticed_when_it_appears_and_its_neighbours_are_not(tmp_path, name):
    stamps = noted(tmp_path / name)
    put(tmp_path / "neighbour")
    assert stamps.holds()
    put(tmp_path / name)
    assert not stamps.holds()


@pytest.mark.parametrize("beyond", ["", "file"])
def test_so_is_one_behind_a_symlink_that_led_nowhere(tmp_path, beyond):
    (tmp_path / "here").mkdir(), (tmp_path / "there").mkdir()
    (tmp_path / "here/link").symlink_to("../there/target")
    stamps = noted(tmp_path / "here/link" / beyond)
    put(tmp_path / "there/target" / beyond)
    assert not stamps.holds()
