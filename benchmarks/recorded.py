"""The public recorded data. It is not part of this project; docs/performance.md names its sources."""

import os
from pathlib import Path
from typing import Any

from judgment_graph.storage.json_files import read_json_values

SHARED = Path(os.environ.get("JUDGMENT_SHARED", Path(__file__).resolve().parents[2] / "shared"))


def rows(name: str) -> list[Any]:
    return read_json_values(str(SHARED / name))
