"""Bayesian fitting of the conjugate families: variational Bayes and Gibbs sampling."""
