"""Reading a user's JSON or JSON Lines file, however it was saved."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import zstandard

MAX_BYTES = 200_000_000
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_ZSTD_IN_ZIP = 93
_ZIP_ENTRY = struct.Struct("<26xHH")  # An entry's header ends with the sizes of its name and its extra field.
_DAMAGE = (OSError, EOFError, zlib.error, zstandard.ZstdError)


def _from_zstd(data: bytes, limit: int) -> bytes:
    return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(limit)


def read_bytes(path: str) -> bytes:
    """A file's bytes, unpacked if it is gzip or Zstandard. `-` is standard input."""
    try:
        if path == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with open(path, "rb") as file:
                data = file.read(MAX_BYTES + 1)
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        elif data.startswith(zstandard.FRAME_HEADER):
            data = _from_zstd(data, MAX_BYTES + 1)
    except _DAMAGE as error:
        raise ValueError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES:,} bytes.")
    return data


def _is_half_written(rest: str) -> bool:
    return "\n" not in rest or ("\n" not in rest.rstrip() and not rest.rstrip().endswith("}"))


def json_values(data: bytes, path: str, is_log: Callable[[list[Any]], bool] = lambda values: False) -> list[Any]:
    """Every top-level value. Where `is_log` holds of the rest, a last line that is half written is left out."""
    try:
        text = codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data)  # It may end mid-character.
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8 or UTF-16. Save it as UTF-8.") from error
    decoder, position = json.JSONDecoder(strict=False), 0
    values: list[Any] = []
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            if _is_half_written(text[space.end() :]) and is_log(values):
                break
            raise ValueError(f"{path}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}.") from error
        except RecursionError as error:
            raise ValueError(f"{path} is nested too deeply.") from error
        values.append(value)
    if not values:
        raise ValueError(f"{path} is empty.")
    return values


def read_json_values(path: str) -> list[Any]:
    """Every top-level value in the file, which may be compressed. `-` is standard input."""
    return json_values(read_bytes(path), path)


def read_json_items(path: str) -> list[Any]:
    """Read a file that holds one JSON list, or one item after another."""
    values = read_json_values(path)
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def _unzipped(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, data: bytes) -> bytes:
    if entry.compress_type != _ZSTD_IN_ZIP:  # `zipfile` reads that method only from Python 3.14 on.
        with archive.open(entry) as file:
            return file.read(entry.file_size)
    start = entry.header_offset + _ZIP_ENTRY.size + sum(_ZIP_ENTRY.unpack_from(data, entry.header_offset))
    return _from_zstd(data[start : start + entry.compress_size], entry.file_size)


def zipped_json(data: bytes, path: str, names: re.Pattern[str]) -> dict[str, Any]:
    """The value in each of a zip's files whose name matches. Of two with one name, the later counts."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = {entry.filename: entry for entry in archive.infolist() if names.fullmatch(entry.filename)}
            if sum(entry.file_size for entry in entries.values()) > MAX_BYTES:
                raise ValueError(f"{path} is over the limit of {MAX_BYTES:,} bytes.")
            return {
                name: json_values(_unzipped(archive, entry, data), f"{path}: {name}")[0]
                for name, entry in entries.items()
            }
    except (*_DAMAGE, zipfile.BadZipFile, struct.error, RuntimeError) as error:
        raise ValueError(f"Cannot read {path}: {error}.") from error
