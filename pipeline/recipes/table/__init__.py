"""Rows, for classifiers and regressors."""
