"""What a held turn must keep from one step to the next, and may keep neither in its thread nor in the clear.

The caller can read the thread, and the workspace must hold no secret. A draft that a person accepts must still go out
word for word. So the record is encrypted, and its key is in the thread: neither tells anything without the other.
"""

from __future__ import annotations

import base64
import hashlib
import secrets
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime

from pydantic import AwareDatetime, BaseModel

from judgment_graph.errors import StorageError
from judgment_graph.inbox.request import thread_prefix
from judgment_graph.storage.store import Store
from judgment_graph.storage.typed import read_record

FORMAT = 1
DRAFTS = "inbox/drafts"


class _Sealed(BaseModel):
    """It is never changed, so a step that runs again, or a copy of the thread, reads what its checkpoint knew."""

    format: int = FORMAT
    id: str
    created: AwareDatetime
    thread: str
    encoding: str
    token: str


def new_key() -> str:
    return base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()


def _id(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def seal(store: Store, key: str, thread_id: str, now: datetime, serialized: tuple[str, bytes]) -> None:
    """Store what a checkpointer's serializer has made."""
    from cryptography.fernet import Fernet

    token = Fernet(key).encrypt(serialized[1]).decode()
    record = _Sealed(id=_id(key), created=now, thread=thread_prefix(thread_id), encoding=serialized[0], token=token)
    store.write(DRAFTS, record.id, record.model_dump(mode="json"))


def unseal(store: Store, key: str) -> tuple[str, bytes] | None:
    """What was sealed with this key, if it is still there."""
    from cryptography.fernet import Fernet, InvalidToken

    if (record := read_record(store, DRAFTS, _id(key), _Sealed)) is None:
        return None
    try:
        return record.encoding, Fernet(key).decrypt(record.token)
    except InvalidToken:
        raise StorageError(f"{store.where(DRAFTS, record.id)} is damaged: its thread's key does not open it.") from None


def spent(store: Store, before: datetime, open_threads: Collection[str]) -> Iterator[str]:
    """The ids of the old records that no open work can need."""
    busy = set(map(thread_prefix, open_threads))
    for id in store.keys(DRAFTS):
        with suppress(StorageError):
            record = read_record(store, DRAFTS, id, _Sealed)
            if record and record.created < before and record.thread not in busy:
                yield id
