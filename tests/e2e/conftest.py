import pytest
from user import GIT_CONFIG, User


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    assert "Traceback" not in user.leave()


@pytest.fixture
def repo(user):
    """The project, as a git repository with one commit."""
    (user.home / ".gitconfig").write_text(GIT_CONFIG)
    user.outside("git init -q; echo one >README; git add -A; git commit -qm first")
    return user.project


@pytest.fixture
def box(user):
    with user.connect() as box:
        yield box
