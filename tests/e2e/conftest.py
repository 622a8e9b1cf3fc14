import pytest
from user import User


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    assert "Traceback" not in user.leave()


@pytest.fixture
def box(user):
    with user.connect() as box:
        yield box
