import pytest

from realm.folders import Folders


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def folders(home):
    return Folders({"HOME": str(home)})


@pytest.fixture
def workspace(home):
    (home / "code/project").mkdir(parents=True)
    return home / "code/project"
