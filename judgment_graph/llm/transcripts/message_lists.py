"""A list of messages, each in the shape of any provider."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from judgment_graph.llm.messages import to_message, unreadable
from judgment_graph.llm.transcripts import anthropic, bedrock, responses
from judgment_graph.llm.transcripts.parts import Record, mapping, name_results

TIME_KEYS = ("at", "updated_at", "created_at", "timestamp")
_PROVIDERS = ((anthropic.matches, anthropic.read), (bedrock.matches, bedrock.read), (responses.matches, responses.read))


def is_message(item: object) -> bool:
    if isinstance(item, Mapping):
        return "messages" not in item and any(key in item for key in ("role", "type", "lc"))
    if isinstance(item, list | tuple):
        return len(item) == 2 and item[0] in ("user", "human", "assistant", "ai", "system", "developer")
    return isinstance(item, BaseMessage)


def _keep_extras(item: Record, message: BaseMessage) -> None:
    """Copy over when a message was written and by whom, which conversion would drop."""
    saved = {**item, **mapping(item.get("additional_kwargs"))}
    kept = {key: saved[key] for key in (*TIME_KEYS, "origin", "lc_source", "judgment") if key in saved}
    message.additional_kwargs = kept | message.additional_kwargs
    if isinstance(message, HumanMessage | AIMessage) and "role" in item and isinstance(item.get("name"), str):
        message.name = item["name"]


def read_messages(items: Sequence[object]) -> list[BaseMessage]:
    """Convert messages of any provider. Raises `ValueError` naming the first item that is not one."""
    messages: list[BaseMessage] = []
    converted: list[BaseMessage] = []
    for number, item in enumerate(items, 1):
        record = mapping(item)
        if isinstance(role := record.get("role"), str):
            record = {**record, "role": role.strip().lower()}
        with unreadable(number, item):
            read = next((read for matches, read in _PROVIDERS if record and matches(record)), None)
            found = list(read(record)) if read else [to_message(item)]
        for message in found if record else ():
            _keep_extras(record, message)
        messages += found
        converted += found if read else ()
    name_results(converted)
    return messages
