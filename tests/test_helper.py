import os
import time

import pytest

from hlopass import helper


@pytest.mark.parametrize(
    ("call", "seconds", "error"),
    [((os.abort,), None, helper.Crashed), ((time.sleep, 600), 0.1, helper.TimedOut)],
)
def test_a_crash_or_a_hang_is_an_error_and_the_next_call_works(call, seconds, error):
    with pytest.raises(error):
        helper.helper().call(*call, seconds=seconds)
    assert helper.helper().call(abs, -1) == 1


def test_a_helper_that_was_killed_while_idle_is_replaced():
    first = helper.helper().call(os.getpid)
    os.kill(first, 9)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    assert helper.helper().call(os.getpid) != first
