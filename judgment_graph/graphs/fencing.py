"""Stopping a run whose thread lock is lost, as it is when the connection to PostgreSQL breaks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs

from judgment_graph.storage.store import Lock


class _Fence(BaseCallbackHandler):
    """No node, model or tool starts without the lock, and a step that ends without it makes no checkpoint."""

    raise_error = True

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check

    def on_chain_start(self, *args: Any, **kwargs: Any) -> None:
        self._check()

    on_chain_end = on_chat_model_start = on_llm_start = on_tool_start = on_chain_start


def fenced(config: RunnableConfig, lock: Lock) -> RunnableConfig:
    return config if lock.check is None else merge_configs(config, {"callbacks": [_Fence(lock.check)]})
