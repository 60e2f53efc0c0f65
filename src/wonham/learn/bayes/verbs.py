"""Where the package still finds the two verbs."""

from wonham.fitting import gibbs, variational

__all__ = ["gibbs", "variational"]
