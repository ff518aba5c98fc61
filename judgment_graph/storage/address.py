"""Reading a PostgreSQL URL, without its password ever reaching a message."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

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


@dataclass(frozen=True)
class Address:
    shown: str
    settings: dict[str, Any] = field(repr=False)

    @staticmethod
    def of(url: str) -> Address:
        """libpq quotes what it cannot parse, and takes the rest of a password with `@` or `/` in it for a host."""
        try:
            given = conninfo_to_dict(re.sub(r"^\w+(\+\w+)?://", "postgresql://", url.strip()))
        except (psycopg.Error, UnicodeError):
            given = None
        user, host, port, name = (str((given or {}).get(key) or "") for key in ("user", "host", "port", "dbname"))
        if given is None or "@" in host + name or not re.fullmatch(r"[\d,]*", port):
            raise ValueError(
                "The PostgreSQL URL cannot be read. Its form is postgresql://user:password@host:port/database, "
                "with any of @ / % ? or a space in the password percent-encoded."
            )
        options = f"?options={quote(str(given['options']))}" if given.get("options") else ""  # They may name a schema.
        shown = f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{name}{options}"
        return Address(shown, _DEFAULTS | given)

    def scrubbed(self, text: str) -> str:
        password = self.settings.get("password")
        return re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", text) if password else text
