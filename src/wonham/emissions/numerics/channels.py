"""Arrays of shape (states,) for one channel, and (states, channels) for several."""

from wonham.common.arrays import FloatArray


def layout_of(states: int, channels: int) -> tuple[int, ...]:
    return (states, channels) if channels > 1 else (states,)


def by_state(terms: FloatArray) -> FloatArray:
    """Summed over the channels."""
    return terms.reshape(len(terms), -1).sum(axis=1)


def first_channel(values: FloatArray) -> FloatArray:
    return values.reshape(len(values), -1)[:, 0]
