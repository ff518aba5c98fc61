"""Panels: collecting weighted votes, counting them, and fitting the weights."""
