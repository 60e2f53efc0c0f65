"""The two errors that a user's mistake can raise."""


class ModelError(ValueError):
    """A model, or an argument of one of its verbs, is not valid."""


class DataError(ValueError):
    """The data is malformed, or the model cannot have produced it."""
