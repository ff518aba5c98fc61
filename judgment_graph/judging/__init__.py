"""Telling whether a goal is met: checks, judges, panels of judges, and how far those can be trusted."""
