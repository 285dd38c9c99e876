"""A break is a time without frames that no track outlasts. Trackers and counters must agree on it."""

BREAK_SECONDS = 5.0
BREAK_STEPS = 4  # for a time-lapse, whose frames always lie far apart


def is_break(seconds: float, usual_step: float) -> bool:
    return seconds > max(BREAK_SECONDS, BREAK_STEPS * usual_step)
