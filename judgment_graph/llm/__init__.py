"""Calling models: loading one, its messages, its errors and its usage."""
