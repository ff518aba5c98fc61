"""The exit codes of the `judgment` command. The review page reads them too, when it runs `judgment resume`."""

REFUSED, BAD_INPUT, INTERRUPTED = 1, 2, 130
UNSETTLED = 3
"""A person must answer, another process has the thread, or there is no verdict."""
