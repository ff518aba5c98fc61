"""The frozen releases: one folder for each."""

from pathlib import Path

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("v[0-9]*"))


def frozen(pattern):
    """The matching files of every release."""
    return [path for release in RELEASES for path in sorted(release.glob(pattern))]


def label(path):
    return path.relative_to(HERE).as_posix()
