"""How much real source redaction changes, and how many secrets it removes: `python -m benchmarks.redaction`.

It reads the standard library, the installed packages, and any folders that you name. Each package falls in one
half, by a hash of its name. Work on the rules with `--show`, which prints the changed lines of the first half only.
"""

import argparse
import base64
import hashlib
import random
import re
import string
import sysconfig
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.table import print_table
from judgment_graph._util.redaction import redact

LANGUAGES = {
    "Python": (".py", ".pyi"),
    "JavaScript": (".js", ".mjs", ".cjs", ".ts"),
    "Shell": (".sh", ".bash"),
    "YAML, TOML, INI": (".yaml", ".yml", ".toml", ".ini", ".cfg"),
    "JSON": (".json",),
    "C, Perl": (".c", ".h", ".cc", ".pm", ".pl"),
    "Markdown, reST": (".md", ".rst"),
}
MENTION = re.compile("token|passw(?:or)?d", re.I)
MAX_LINE_CHARS = 300  # A longer line is minified or generated.
PLACES = (
    "API_TOKEN={}",
    "export DB_PASSWORD='{}'",
    'client = Client(api_key="{}")',
    "const authToken = '{}';",
    '{{"client_secret": "{}"}}',
    "  password: {}",
    "secret_key = {}",
    "It failed with token={} again.",
    "GET /orders?access_token={}&page=2",
    "deploy --password={} --yes",
    "Server=db;Password={};Encrypt=true",
    "Authorization: Bearer {}",
)


def _language(path: Path) -> str | None:
    if not path.suffix:
        with path.open("rb") as file:
            return "Shell" if re.match(rb"#!.*\b(?:ba|da)?sh\b", file.read(40)) else None
    return next((name for name, suffixes in LANGUAGES.items() if path.suffix in suffixes), None)


def mentions(folders: Iterable[Path]) -> Iterator[tuple[bool, str, str]]:
    """Each distinct line that mentions a token or a password: whether it is held out, its language, and the line."""
    seen = set()
    for folder in folders:
        for path in sorted(folder.rglob("*")):
            parts = path.relative_to(folder).parts
            if "site-packages" in parts or not path.is_file() or not (language := _language(path)):
                continue
            held_out = hashlib.sha256(parts[0].encode()).digest()[0] % 2 == 1
            text = path.read_text("utf-8", "replace")
            for line in map(str.strip, text.splitlines() if "token" in (low := text.lower()) or "passw" in low else ()):
                if len(line) <= MAX_LINE_CHARS and MENTION.search(line) and line not in seen:
                    seen.add(line)
                    yield held_out, language, line


def secrets(seed: int, count: int) -> dict[str, list[str]]:
    """Made-up secrets, by kind."""
    chance = random.Random(seed)

    def drawn(alphabet: str, size: int) -> str:
        return "".join(chance.choices(alphabet, k=size))

    makers = {
        "32 hex digits": lambda: chance.randbytes(16).hex(),
        "UUID": lambda: str(uuid.UUID(bytes=chance.randbytes(16))),
        "Base64 of 30 bytes": lambda: base64.b64encode(chance.randbytes(30)).decode(),
        "URL-safe Base64 of 24 bytes": lambda: base64.urlsafe_b64encode(chance.randbytes(24)).decode(),
        "12 letters and digits": lambda: drawn(string.ascii_letters + string.digits, 12),
        "A word, a year and a mark": lambda: f"{drawn(string.ascii_lowercase, 6).title()}{chance.randint(1950, 2030)}!",
        "12 small letters": lambda: drawn(string.ascii_lowercase, 12),
    }
    return {kind: [make() for _ in range(count)] for kind, make in makers.items()}


def removed_share(values: list[str]) -> float:
    """A secret counts as removed if neither its first nor its last six characters are left."""
    left = [(value, redact(place.format(value))) for value in values for place in PLACES]
    return sum(value[:6] not in text and value[-6:] not in text for value, text in left) / len(left)


def _share(changed: list[bool]) -> str:
    return f"{sum(changed):,} of {len(changed):,} ({sum(changed) / len(changed):.2%})" if changed else "none"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.redaction", description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER", help="more source, one package a subfolder")
    parser.add_argument("--show", action="store_true", help="print the changed lines that are not held out")
    given = parser.parse_args()
    if missing := [str(folder) for folder in given.folders if not folder.is_dir()]:
        parser.error(f"There is no folder {missing[0]}.")
    changed: dict[tuple[str, bool], list[bool]] = defaultdict(list)
    own = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")]
    for held_out, language, line in mentions([*own, *given.folders]):
        touched = redact(line) != line
        for name in (language, "All"):
            changed[name, held_out].append(touched)
        if touched and given.show and not held_out:
            print(line)
    rows = [[name, _share(changed[name, False]), _share(changed[name, True])] for name in (*LANGUAGES, "All")]
    print_table(["Lines changed", "First half", "Held out"], rows)
    print_table(["Secret", "Removed"], [[kind, f"{removed_share(v):.1%}"] for kind, v in secrets(1, 500).items()])


if __name__ == "__main__":
    main()
