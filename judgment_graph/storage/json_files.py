"""Reading a user's JSON or JSON Lines file, however it was saved."""

from __future__ import annotations

import gzip
import io
import json
import re
import sys
import zlib
from typing import Any

MAX_BYTES = 200_000_000
_SPACE = re.compile(r"[\s\ufeff\x1a]*")


def _bytes(path: str) -> bytes:
    try:
        if path == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with open(path, "rb") as file:
                data = file.read(MAX_BYTES + 1)
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES:,} bytes.")
    return data


def read_json_values(path: str) -> list[Any]:
    """Every top-level value in the file, which may be gzipped. `-` is standard input."""
    data = _bytes(path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8 or UTF-16. Save it as UTF-8.") from error
    decoder, values, position = json.JSONDecoder(strict=False), [], 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise ValueError(f"{path}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}.") from error
        except RecursionError as error:
            raise ValueError(f"{path} is nested too deeply.") from error
        values.append(value)
    if not values:
        raise ValueError(f"{path} is empty.")
    return values
