"""The two errors that a user's mistake can raise."""


class ModelError(ValueError):
    """A model, or an argument of a call, is not valid. The message names the cause.

    Examples
    --------
    >>> wh.Gaussian(mean=[0, 3], std=[1, -1])
    Traceback (most recent call last):
    wonham.errors.ModelError: std[1] is -1; it must be a positive finite number.
    """


class DataError(ValueError):
    """The data cannot be read, or does not suit the model. The message names the value and its place.

    Examples
    --------
    >>> weather = wh.load("examples/weather.toml")
    >>> weather.filter(["dirty", "muddy"])
    Traceback (most recent call last):
    wonham.errors.DataError: Unknown symbol 'muddy' at position 1. The model's symbols are 'dirty', 'clean'.
    """
