"""How much of a check is done, and how long it may take."""

import math

from .. import deadlines

QUICK_SECONDS, USUAL_SECONDS = 10, 120
# Either grows to four times the first call of `jax.jit`, less a margin since that varies. A share
# is kept for the report.
_FIRST_CALLS, _USABLE = 3.2, 0.88


class Effort:
    """Its clock starts when it is made, which is before the program is traced."""

    def __init__(self, is_quick: bool = False, seconds: float | None = None) -> None:
        self.is_quick, self.is_bounded = is_quick, is_quick or seconds is not None
        given = math.inf if seconds is None else deadlines.seconds_from(seconds, "seconds")
        self.deadline = deadlines.Deadline(given)
        self._is_settled, self._lowering = seconds is not None, 0.0

    def lowered(self) -> None:
        self._lowering = self.deadline.spent

    def ran_original(self, seconds: float) -> None:
        """Until then the usual limit is not known, so the user's own run always ends."""
        if not self._is_settled:
            least = QUICK_SECONDS if self.is_quick else USUAL_SECONDS
            self.deadline.seconds = _USABLE * max(least, _FIRST_CALLS * (self._lowering + seconds))
            self._is_settled = True

    @property
    def excuse(self) -> str:
        return f"there was no time in {self.deadline.seconds:.0f} s; give more with seconds="
