"""Reading a stored record into its model."""

from __future__ import annotations

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from judgment_graph.errors import StorageError, refuse_newer
from judgment_graph.storage.store import Store

Model = TypeVar("Model", bound=BaseModel)


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'the record'}: {first['msg']}"


def as_model(record: object, where: object, model: type[Model]) -> Model:
    """Validate a stored record, or raise `StorageError`. The default of the model's `format` is the newest we read."""
    newest, version = model.model_fields["format"].default, record.get("format") if isinstance(record, dict) else None
    if isinstance(version, int):
        refuse_newer(where, version, newest)
    try:
        return model.model_validate(record)
    except ValidationError as error:
        raise StorageError(f"{where} is damaged: {first_problem(error)}.") from error


def as_record(record: Any, where: object, key: str, model: type[Model]) -> Model | None:
    """As `as_model`, for a record that may be missing and whose `id` must be its key."""
    if record is None:
        return None
    read = as_model(record, where, model)
    if record["id"] != key:
        raise StorageError(f"{where} is damaged: it holds the id {record['id']!r}.")
    return read


def read_record(store: Store, collection: str, key: str, model: type[Model]) -> Model | None:
    return as_record(store.read(collection, key), store.where(collection, key), key, model)
