"""`judgment judge`: one verdict on a saved conversation."""

from typing import Annotated, Any

import typer

from judgment_graph._util.exit_codes import REFUSED, UNSETTLED
from judgment_graph._util.text import one_line
from judgment_graph.cli.output import JsonOption, say, say_json
from judgment_graph.inbox.display import EVIDENCE_LABELS, caveat_as_text


def read_transcript(path: str, record: int | None) -> dict[str, Any]:
    """The chosen conversation, or else the only one that is not a part of another."""
    from judgment_graph.llm.transcripts.files import readable, transcripts_in

    found = transcripts_in(path)
    if not found:
        raise ValueError(f"{path} holds no messages.")
    if record is not None and record > len(found):
        raise ValueError(f"There is no record {record}: {path} holds {len(found)}.")
    whole = [isinstance(one, ValueError) or "part_of" not in one for one in found]
    if record is None and len(found) > 1 and (not whole[0] or any(whole[1:])):
        raise ValueError(f"{path} holds {len(found)} conversations. Choose one with --record 1 to {len(found)}.")
    conversation = readable(found[(record or 1) - 1])
    if not conversation["messages"]:
        raise ValueError(f"{path} holds no messages.")
    return conversation


def _show(verdict: dict[str, Any]) -> None:
    say(f"{verdict['status']}: {verdict['reason']}")
    for item in verdict["criteria"]:
        state = {True: "met", False: "not met", None: "not known"}[item["met"]]
        say(f"  Criterion ({state}): {one_line(item['criterion'], 200)} {item['reason']}")
    for key, label in EVIDENCE_LABELS.items():
        for point in verdict[key]:
            say(f"  {label}: {point}")


def judge(
    transcript: Annotated[str, typer.Argument(help="A file of messages, or an agent's own log. - is standard input.")],
    model: Annotated[str, typer.Option(metavar="PROVIDER:MODEL", help="The judge's model, such as openai:gpt-5-mini.")],
    goal: Annotated[str | None, typer.Option(help="What the agent had to do. By default, the file's own goal.")] = None,
    criterion: Annotated[list[str] | None, typer.Option(help="Something that must hold. Repeats.")] = None,
    record: Annotated[int | None, typer.Option(min=1, help="Which conversation, in a file of several.")] = None,
    max_evidence_chars: Annotated[int, typer.Option(help="How much of the conversation the judge sees.")] = 12_000,
    timeout: Annotated[float, typer.Option(help="Seconds for one model call.")] = 120.0,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="A cap on the judge's reply.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Judge a saved conversation.

    Exits with 0 if the goal is met, 1 if it is unmet, blocked or waiting, and 3 if there is no verdict.
    """
    conversation = read_transcript(transcript, record)
    if goal is None and "goal" not in conversation:
        raise ValueError(f"Pass --goal: {transcript} has none of its own.")

    from judgment_graph.judging.case import Case
    from judgment_graph.judging.llm_judge import LLMJudge

    criteria = criterion or conversation.get("criteria") or []
    case = Case(conversation["goal"] if goal is None else goal, criteria=criteria, messages=conversation["messages"])
    options = {} if max_tokens is None else {"max_tokens": max_tokens}
    llm_judge = LLMJudge(model, model_options=options, max_evidence_chars=max_evidence_chars, timeout=timeout)
    verdict = llm_judge.invoke(case)
    if as_json:
        say_json(verdict.to_json() | {"usage": verdict.usage, "caveats": verdict.caveats})
    else:
        _show(verdict.to_json())
        for caveat in verdict.caveats:
            say(caveat_as_text(caveat))
    raise typer.Exit(0 if verdict else UNSETTLED if verdict.status in ("error", "undecided") else REFUSED)
