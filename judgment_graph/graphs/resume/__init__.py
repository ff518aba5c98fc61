"""Continuing paused threads, in this process or on an Agent Server."""
