"""Keep a chain in the lanes although some of its states fall out of their range, as those of a sparse chain do.

A positive prediction below TRUSTED is raised to it, so the filter becomes an upper bound. A second vector, the excess,
goes through the same recursion and holds all that is owed to such raising. A piece is trusted if the excess stays a
NEGLIGIBLE share of the total. Until a prediction has been raised, and once the excess has faded, this costs nothing.
"""

from wonham.engine.limits import FLOOR, LOG_SEAM_FLOOR, NEGLIGIBLE, SEAM_FLOOR, TRUSTED
from wonham.engine.simd import LANES, Floats, Vectors, any_lane, inline, maximum, splat, where


@inline
def start_excess(log_predicted: Vectors, states: int, excess: Vectors) -> bool:
    """Take the predictions that were raised at a seam as all excess, and return whether there are any."""
    most = splat(0.0)
    for state in range(states):
        excess[state] = where(log_predicted[state] == LOG_SEAM_FLOOR, SEAM_FLOOR, 0.0)
        most = maximum(excess[state], most)
    return any_lane(most > 0.0)


@inline
def raise_predictions(predicted: Vectors, states: int, excess: Vectors) -> None:
    for state in range(states):
        weight = predicted[state]
        predicted[state] = raised = where(weight > 0.0, maximum(weight, TRUSTED), 0.0)
        # The excess is floored as any factor is, so that it cannot underflow.
        excess[state] = where(weight < TRUSTED, raised, maximum(excess[state], FLOOR))


@inline
def has_faded(predicted: Vectors, states: int, excess: Vectors) -> bool:
    """Clear the excess if it is negligible in every state and lane, and return whether it was."""
    for state in range(states):
        if any_lane(excess[state] > NEGLIGIBLE * predicted[state]):
            return False
    for state in range(states):
        excess[state] = splat(0.0)
    return True


@inline
def is_sound_at_seam(predicted: Floats, states: int, excess: Floats, total: float) -> bool:
    """Whether each of one lane's predictions is right, or else so small that the seam will raise it anyway."""
    is_sound = True
    for at in range(0, states * LANES, LANES):
        is_sound &= excess[at] <= NEGLIGIBLE * predicted[at] or predicted[at] < SEAM_FLOOR * total
    return is_sound
