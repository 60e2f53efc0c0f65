"""Bayesian fitting of the conjugate families: variational Bayes and Gibbs sampling."""

from wonham.learn.bayes.verbs import gibbs, variational

__all__ = ["gibbs", "variational"]
