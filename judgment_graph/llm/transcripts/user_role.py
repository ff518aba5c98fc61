"""Telling the user's own words from what a coding agent's harness writes in the user's role."""

from __future__ import annotations

import re

from langchain_core.messages import BaseMessage, HumanMessage

from judgment_graph.llm.transcripts.parts import Record, blocks_of, content_of, note, summary

_SETTING = re.compile(
    r"^[ \t]*(?:# AGENTS\.md instructions[^\n]*+\s*+<INSTRUCTIONS>.*?(?:</INSTRUCTIONS>|\Z)"
    r"|<(system-reminder|ide_opened_file|ide_selection|ide_diagnostics|local-command-caveat|command-message"
    r"|environment_context|user_instructions|recommended_plugins|skill|session_context|hook_context)>.*?(?:</\1>|\Z))"
    r"|\A(?:<image(?: name=[^\n]{0,500})?>|</image>)\Z",
    re.S | re.M,
)
_OUTPUT = re.compile(
    r"\s*(?:<(?:bash-(?:input|stdout|stderr)|local-command-std(?:out|err)|task-notification|teammate-message"
    r"|[a-z-]{1,30}-hook|user_shell_command|user_action|turn_aborted|subagent_notification|hook_prompt)[ >]"
    r"|\[Request interrupted by user|I ran the following shell command:\n```)"
)
_SUMMARY = re.compile(
    r"\s*(?:<state_snapshot>|This session is being continued from a previous conv|Another language model started to)"
)
_SLASH_COMMAND = re.compile(r"<command-name>([^<]*)</command-name>\s*(?:<command-args>(.*)</command-args>)?", re.S)


def _typed(text: str) -> str:
    rest, settings = _SETTING.subn("", text)
    if command := _SLASH_COMMAND.fullmatch(rest.strip()):
        return " ".join(filter(None, command.groups()))
    return rest.strip() if settings else text


def user_said(content: object) -> list[BaseMessage]:
    """The user's words, with output and summaries as notes before them. Descriptions of the setting are left out."""
    notes: list[BaseMessage] = []
    own: list[Record] = []
    for block in blocks_of(content):
        if block.get("type") != "text":
            own.append(block)
        elif _OUTPUT.match(text := _typed(block["text"])):
            notes += note(text)
        elif _SUMMARY.match(text):
            notes += summary(text)
        elif text.strip():
            own.append({"text": text})
    return [*notes, HumanMessage(content_of(own))] if own else notes
