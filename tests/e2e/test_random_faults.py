import pytest
from faults import ROUNDS, Faults


@pytest.mark.own_daemon
@pytest.mark.timeout(120 + 20 * ROUNDS)
def test_nothing_is_left_or_lost_whatever_is_killed_and_whenever(user):
    Faults(user).run()
