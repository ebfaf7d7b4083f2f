"""What is believed about the slots, until arms have moved between them."""

import numpy as np

from bandit_worker.arrays import Floats, Ints

GUESS_CLICKS = 2.0  # what the first guess at a slot is worth
_STEEPEST_GUESS = 5.0  # from one slot to the next


def first_guess(trials: Floats, clicks: Floats, steps: Ints) -> Floats:
    """The slots' plain click rates, made to fall, and not too steeply.

    Where arms never change slots, nothing can tell a poor arm from a poor slot, and this decides.
    """
    rates = np.empty(len(trials))
    above = clicks.sum() / trials.sum()
    for slot, step in enumerate(steps):
        rate = (clicks[slot] + GUESS_CLICKS) / (trials[slot] + GUESS_CLICKS / above)
        above = min(max(rate, above / _STEEPEST_GUESS**step), above) if slot else rate
        rates[slot] = above = max(above, 1e-15)
    return rates
