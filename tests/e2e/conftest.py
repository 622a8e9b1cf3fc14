import pytest
import released
from user import GIT_CONFIG, User


@pytest.fixture(scope="session")
def shared_state(tmp_path_factory):
    """One daemon serves all the tests of a worker, as starting one takes longer than most do."""
    folder = tmp_path_factory.mktemp("shared")
    yield folder
    User(folder, shared=folder).realm("down", "--all", cwd="/")


@pytest.fixture
def user(request, tmp_path, shared_state):
    alone = request.node.get_closest_marker("own_daemon")
    user = User(tmp_path, shared=None if alone else shared_state)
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


@pytest.fixture(scope="session")
def released_program(tmp_path_factory):
    return released.install(tmp_path_factory.mktemp("released"))


@pytest.fixture
def before_the_upgrade(user, released_program):
    """A context in which the user has the released Realm. The test needs `own_daemon`."""
    return released.in_use(user, released_program)
