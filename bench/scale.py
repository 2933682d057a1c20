"""The sizes of the work, which a trial shrinks. A trial only shows that each part runs."""

_TRIAL_DIVISOR = 50
_divisor = 1


def shrink_for_a_trial() -> None:
    global _divisor
    _divisor = _TRIAL_DIVISOR


def scaled(size: float) -> int:
    return max(int(size) // _divisor, 1)
