"""Reading an archive of cut-off threads, which `cutting.py` writes.

It has a folder for each cut, with `project/` as it was at that moment and, for `judgment run`, `jobs/` from the user's
state folder. The folders differ little, so a tar that is compressed as a whole is far smaller than a zip.
"""

import json
import os
import tarfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

ARCHIVE = Path(__file__).with_name("cut-off-1.tar.xz")
PROJECT = b"<project>"
"""Stands for the project's path, in the files of a job."""


class Cut(NamedTuple):
    story: str
    number: int
    moment: str
    """`before` a node; its question `filed`, with no interrupt stored; `paused`; `answered` in the inbox; `resumed`,
    with the answer sent to the node; or `ended`, with the last question not yet closed."""
    node: str
    """`agent/model` is a node of the graph that the node `agent` runs."""
    answers: int
    """How many had been given."""

    def __str__(self):
        return f"{self.story}-{self.number:02}-{self.moment}-{self.node.replace('/', '.')}".rstrip("-")


@cache
def _index():
    with tarfile.open(ARCHIVE) as archive:
        return json.load(archive.extractfile(archive.next()))


def cuts_of(*stories):
    return [cut for cut in map(Cut._make, _index()["cuts"]) if cut.story in stories]


def released_graph(story):
    """The `nodes` and `edges` that the story's compiled graph had."""
    return _index()["graphs"][story]


@cache
def _contents():
    found = defaultdict(dict)
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            cut, _, name = member.name.partition("/")
            found[cut][name] = archive.extractfile(member).read() if member.isfile() else None
    return found


def restore(cut, folder):
    """Unpack one cut, and return the project's folder."""
    project = folder / "project"
    for name, content in _contents()[str(cut)].items():
        if content is None:
            (folder / name).mkdir(parents=True)
        else:
            is_job = name.startswith("jobs/")
            (folder / name).write_bytes(content.replace(PROJECT, os.fsencode(project)) if is_job else content)
    return project
