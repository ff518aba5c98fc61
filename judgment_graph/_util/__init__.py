"""Helpers that every layer may use: sync and async in one, processes, text, validation and redaction."""
