import signal

import pytest
from hypothesis import HealthCheck, settings
from user import unexpected_refusals

from realm.folders import Folders

# The same examples in each run, and no failure for a busy machine.
settings.register_profile(
    "steady",
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("steady")

# A shell starts its background jobs with these ignored, and the tests send them.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_runtest_setup():
    unexpected_refusals.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A refused command does no harm, so it would pass any test that looks only for harm."""
    outcome = yield
    assert not unexpected_refusals, "Realm refused a command: check for that with `refused`"
    return outcome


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
