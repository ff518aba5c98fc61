"""Exit codes and `--json` keys of the commands that run goals, answer questions and judge."""

import json
import subprocess
import time
from pathlib import Path

from typer.testing import CliRunner

from judgment_graph.cli import app
from tests.compat import scenes
from tests.compat.cli import Terminal
from tests.compat.facts import exactly
from tests.compat.sandbox import JUDGMENT


def _runs(judgment):
    def ask(name=None):
        return judgment("run Work --check 'test -f done' --max-attempts 1 -- echo Done", name)

    judgment("init -d support", "init")
    judgment("inbox", "inbox, empty")
    judgment("resume", "resume, with nothing to do")
    judgment("run Work --check true -- echo Done", "run, satisfied")
    judgment("run Work --check false --max-attempts 1 --no-ask -- echo Done", "run, unverified")
    judgment("run Work -- echo Done", "run, with no check")
    id = ask("run, waiting")["question_id"]
    judgment("resume", "resume, waiting")
    judgment("inbox", "inbox")
    judgment(f"inbox {id[:-2]}", "inbox ID")
    judgment("inbox unknown", "inbox, no such question")
    judgment("inbox --workspace nowhere", "inbox, no workspace")
    judgment("inbox --no-such-flag", "inbox, bad usage")
    judgment(f"answer {id} perhaps", "answer, no such action")
    judgment(f"answer {id} retry -m 'Be brief.' --by ops", "answer")
    judgment(f"answer {id} abort", "answer, already answered")
    Path("done").touch()
    judgment("resume", "resume, satisfied")
    Path("done").unlink()
    judgment(f"answer {ask()['question_id']} accept")
    judgment("resume", "resume, accepted")
    judgment(f"cancel {ask()['thread_id']} -m 'Not needed.'", "cancel")
    judgment("resume", "resume, cancelled")


def _stopped_run():
    agent = ["sh", "-c", "test -f started || { touch started; sleep 60; }"]
    command = [*JUDGMENT, "run", "Work", "--check", "true", "--", *agent]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None and not Path("started").exists():
            time.sleep(0.02)
        run.terminate()
    return run.returncode


def _judges(judgment, model):
    Path("chat.json").write_text(json.dumps(scenes.failed_call()))
    for status in ("met", "unmet", "blocked", "unreadable"):
        criteria = [{"criterion": "It is found", "met": status == "met", "reason": "See above."}]
        model.replies = [json.dumps({"status": status, "reason": "It shows.", "criteria": criteria})]
        judgment("judge chat.json --model openai:small --goal Find --criterion 'It is found'", f"judge, {status}")
    judgment("judge missing.json --model openai:small --goal Find", "judge, no such file")
    Path("votes.jsonl").write_text("\n".join(map(json.dumps, scenes.LABELLED)))
    judgment("calibrate votes.jsonl --max-judges 1 --out panel.json", "calibrate")
    judgment("calibrate", "calibrate, with too few labels")


def facts(model):
    judgment = Terminal()
    _runs(judgment)
    yield "run, stopped by a signal: exit code", exactly(_stopped_run())
    judgment("status", "status, with an interrupted run")
    judgment("resume", "resume, interrupted")
    _judges(judgment, model)
    judgment("demo", "demo")
    yield from judgment.facts
    for line in ("--version", "--help", "serve --workspace nowhere"):
        yield f"{line}: exit code", exactly(CliRunner().invoke(app, line.split()).exit_code)
