"""Reading a PostgreSQL URL, without its password ever reaching a message."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote

import psycopg
from psycopg.conninfo import conninfo_to_dict

# A peer that has vanished is noticed in about a minute, and not in the operating system's two hours.
_DEFAULTS = {
    "application_name": "judgment_graph",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
_OPTION = re.compile(r"(?:^|\s)(?:-c\s*|--)([\w-]+)=((?:\\.|\S)*)")


def _parsed(url: str) -> dict[str, Any] | None:
    """A URL's settings, or `None` if it cannot be read.

    libpq quotes what it cannot parse, and takes the rest of a password with `@` or `/` in it for a host.
    """
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        return None
    host, port, name = (str(given.get(key) or "") for key in ("host", "port", "dbname"))
    return given if "@" not in host + name and re.fullmatch(r"[\d,]*", port) else None


def _why_unreadable(url: str) -> str:
    """The error message for a URL that cannot be read.

    A query with `@` in it may be the end of a password, and none of it is quoted.
    """
    start, _, query = url.partition("?")
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    unknown = [name for name, _ in parse_qsl(query) if name not in known and name.isidentifier()]
    if not unknown and "@" not in query and _parsed(start) and any("=" in value for _, value in parse_qsl(query)):
        return "The PostgreSQL URL has a second = in a parameter. Write it as %3D, as in ?options=-csearch_path%3DNAME."
    if not unknown or "@" in query or _parsed(start) is None:
        return (
            "The PostgreSQL URL cannot be read. Its form is postgresql://user:password@host:port/database, "
            "with any of @ / % ? or a space in the password percent-encoded."
        )
    about_schema = any("schema" in name.lower() or name == "search_path" for name in unknown)
    advice = " To choose a schema, use ?options=-csearch_path%3DNAME." if about_schema else ""
    return f"The PostgreSQL URL has a parameter that libpq does not know. Remove {', '.join(unknown)}.{advice}"


@dataclass(frozen=True)
class Address:
    """A database's connection `settings`, and its URL without the password, as it is `shown` in messages."""

    shown: str
    settings: dict[str, Any] = field(repr=False)

    @staticmethod
    def of(url: str) -> Address:
        if (given := _parsed(url := re.sub(r"^\w+(\+\w+)?://", "postgresql://", url.strip()))) is None:
            raise ValueError(_why_unreadable(url))
        user, host, port, name = (str(given.get(key) or "") for key in ("user", "host", "port", "dbname"))
        options = f"?options={quote(str(given['options']))}" if given.get("options") else ""  # They may name a schema.
        shown = f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{name}{options}"
        # Of several hosts, a standby would do while the primary restarts, and its connections would then stay.
        has_choice = "," in (host or given.get("hostaddr") or os.environ.get("PGHOST", ""))
        primary = {"target_session_attrs": os.environ.get("PGTARGETSESSIONATTRS", "read-write")} if has_choice else {}
        # A database in SQL_ASCII would otherwise give bytes for text.
        return Address(shown, _DEFAULTS | primary | given | {"client_encoding": "UTF8"})

    def option(self, name: str) -> str | None:
        """The value that the connection's `options` give to one of the server's settings, if any."""
        given = _OPTION.findall(self.settings.get("options", os.environ.get("PGOPTIONS", "")))
        value = {key.lower().replace("-", "_"): value for key, value in given}.get(name)
        return value and re.sub(r"\\(.)", r"\1", value)

    @property
    def first_schema(self) -> str | None:
        """The schema that the options put first in the search path, unless that is the role's own."""
        first = (self.option("search_path") or "").partition(",")[0].strip()
        first = first.strip('"') if first.startswith('"') else re.sub("[A-Z]+", lambda found: found[0].lower(), first)
        return None if first in ("", "$user") else first

    def scrubbed(self, text: str) -> str:
        """The text with the password masked."""
        password = self.settings.get("password")
        return re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", text) if password else text
