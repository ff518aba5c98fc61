"""What became of each form that was sent: a second click saves nothing twice, and a notice is shown once."""

from __future__ import annotations

import hashlib
import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

_KEPT = 200


@dataclass
class Receipt:
    notice: str
    address: dict[str, str]
    """The query of the page that shows it."""
    warnings: list[str] = field(default_factory=list)
    new: str | None = None
    """The lesson that was made, for which replacements are offered."""
    saved: str | None = None
    """Which typed text the browser need keep no longer: a lesson's rewording by its id, or a capture by none."""
    is_shown: bool = False


class Receipts:
    def __init__(self) -> None:
        self._lock, self._kept = threading.Lock(), dict[str, Receipt]()

    def once(self, form: Mapping[str, str], act: Callable[[], Receipt]) -> tuple[str, Receipt]:
        """Act, unless this very form has been acted on. One with no `once` is always new."""
        sent = sorted(form.items()) if form.get("once") else uuid.uuid4()
        key = hashlib.sha256(ascii(sent).encode()).hexdigest()[:16]
        with self._lock:
            receipt = self._kept.get(key) or act()
            receipt.is_shown = False
            self._kept = dict(list(self._kept.items())[1 - _KEPT :]) | {key: receipt}
        return key, receipt

    def take(self, key: str) -> Receipt | None:
        """The receipt, if it has not been shown yet."""
        if (receipt := self._kept.get(key)) is None or receipt.is_shown:
            return None
        receipt.is_shown = True
        return receipt
