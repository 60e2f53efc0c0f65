"""Hidden Markov models and the Wonham filter."""
