"""What the workers set out to do and were told was done, kept apart from the library so that it can be held to it."""

import json
import os
from contextlib import suppress


class Journal:
    def __init__(self, path):
        self._path = path

    def add(self, event, **fields):
        """One append, which opens its own line: a kill may have cut the one before it short."""
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:
            os.write(descriptor, f"\n{json.dumps({'event': event, **fields})}".encode())
        finally:
            os.close(descriptor)

    def read(self):
        events = []
        for line in self._path.read_text().splitlines() if self._path.exists() else ():
            with suppress(ValueError):
                events.append(json.loads(line))
        return events


def only(events, name):
    return [event for event in events if event["event"] == name]


def unfinished(events, begun, ended):
    done = {event["id"] for event in only(events, ended)}
    return [event for event in only(events, begun) if event["id"] not in done]
