"""Poisson and logistic regression."""
