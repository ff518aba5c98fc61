"""Exit codes and `--json` keys of runs with tests or a plan, and of the commands for goals, labels and lessons."""

import json
import shlex
import sys
from pathlib import Path
from unittest import mock

from judgment_graph import Workspace
from tests.compat import scenes
from tests.compat.cli import Terminal
from tests.compat.facts import at_least, exactly

# A test runner that starts at once. `test_total.txt` is its one test, and `total.txt` is the code.
RUNNER = """\
if cmp -s test_total.txt total.txt; then failure=; else failure='<failure message="It differs."/>'; fi
echo "<testsuite><testcase classname='total' name='test_total'>$failure</testcase></testsuite>" > junit.xml
test -z "$failure"
"""
TESTS = "--tests 'sh run.sh' --report junit.xml --max-attempts 1"
PLAN = """\
max_attempts: 1
steps:
  - {id: first, goal: Write it, check: test -f first}
  - {id: second, goal: Send it, check: ["true"], needs: first, stall_after: 2, max_seconds: 600, max_wait: 60}
"""
JUDGES = "strict = lambda case: False\nlenient = lambda case: True\n"


def _shell(script):
    return f"-- sh -c {shlex.quote(script)}"


def _tests(judgment):
    scenes.commit({"run.sh": RUNNER, "total.txt": "4\n", "test_total.txt": "5\n", ".gitignore": "junit.xml\n"})
    waiting = judgment(f"run Work {TESTS} {_shell('echo 4 > test_total.txt')}", "run --tests, with a weakened test")
    thread, question = waiting["thread_id"], waiting["question_id"]
    yield "run --tests: the question's actions", at_least(judgment(f"inbox {question}", "inbox ID")["actions"])
    judgment(f"diff {thread} --attempt 1", "diff")
    judgment(f"diff {thread} --attempt 9", "diff, no such attempt")
    judgment("diff unknown", "diff, no such goal")
    judgment(f"answer {question} allow", "answer allow")
    judgment("resume", "resume, allowed")
    judgment(f"restore {thread} --attempt start", "restore")
    judgment(f"restore {thread} --attempt start", "restore, with nothing to do")
    judgment("restore unknown --attempt best", "restore, no such goal")
    options = "--hidden-check true --repeat 2 --keep-best"
    judgment(f"run Work {TESTS} {options} {_shell('echo 5 > total.txt')}", "run --tests, satisfied")
    judgment("run Work --check true --report junit.xml -- true", "run --report, with no --tests")


def _plans(judgment):
    Path("plan.yaml").write_text(PLAN)
    judgment("run --plan plan.yaml --no-ask -- echo Done", "run --plan, unverified")
    waiting = judgment("run --plan plan.yaml -- echo Done", "run --plan, waiting")
    judgment(f"answer {waiting['question_id']} accept")
    judgment("resume", "resume, a plan with an accepted step")
    judgment("run --plan plan.yaml -- touch first", "run --plan, satisfied")
    Path("plan.yaml").write_text(PLAN.replace("needs: first", "needs: second"))
    judgment("run --plan plan.yaml -- true", "run --plan, with a cycle")


def _goals(judgment):
    judgment("goals --since 12h --loop command --limit 2", "goals, of commands")
    scenes.start(scenes.loop("goal_loop", [False, True], workspace=Workspace(), name="writer"), scenes.GOAL)
    judgment("goals --status satisfied --loop writer", "goals")
    judgment("goals t1", "goals GOAL")
    judgment("goals unknown", "goals, no such goal")
    judgment("goals --status perhaps", "goals, no such status")
    judgment.plain("goals --markdown", "goals --markdown")
    judgment.plain("goals t1 --markdown", "goals GOAL --markdown")
    judgment("cancel unknown", "cancel, no such thread")


def _labels(judgment):
    Path("compat_judges.py").write_text(JUDGES)
    strict, lenient = (f"--judge compat_judges.py:{name}" for name in ("strict", "lenient"))
    judgment("label t1 met --by ops", "label")
    judgment(f"eval {strict} --loop writer --max-false-pass 0.1", "eval, with no failed work")
    judgment("label t1 unmet --attempt 1")
    judgment("label t1 perhaps", "label, no such word")
    judgment("label unknown met", "label, no such goal")
    judgment(f"eval {strict} {lenient} --loop writer --votes votes.jsonl", "eval")
    yield "eval --votes: keys", at_least(json.loads(Path("votes.jsonl").read_text().splitlines()[0]))
    judgment(f"eval {strict} --loop writer --max-false-pass 0.1", "eval, within the limit")
    judgment(f"eval {lenient} --loop writer --max-false-pass 0.1", "eval, over the limit")
    Path("chats.jsonl").write_text(json.dumps({"id": "chat-1", "gold": False, "messages": scenes.failed_call()}))
    judgment(f"eval chats.jsonl {lenient} --goal Find", "eval FILE")
    judgment("eval", "eval, with no judge")
    Path("votes.jsonl").write_text("\n".join(map(json.dumps, scenes.LABELLED)))
    judgment("calibrate votes.jsonl --max-judges 1 --max-false-pass 0.3", "calibrate --max-false-pass")


def _lessons(judgment):
    old = judgment("capture 'Returns take 14 days.'")["id"]
    id = judgment(f"capture 'Returns take 30 days.' --enforce --replaces {old} --by ops", "capture --replaces")["id"]
    scenes.start(scenes.loop("goal_loop", [True], workspace=Workspace()), scenes.GOAL)
    judgment("lessons", "lessons")
    judgment("lessons --broken", "lessons --broken")
    judgment("lessons search returns", "lessons search")
    judgment(f"lessons show {id}", "lessons show")
    judgment("lessons show unknown", "lessons show, no such lesson")
    judgment(f"lessons enforce {id} --off", "lessons enforce")
    new = judgment(f"lessons reword {id} 'Returns take a month.'", "lessons reword")["id"]
    judgment(f"lessons restore {id}", "lessons restore")
    judgment(f"lessons retire {new} --for {id}", "lessons retire")


def facts(model):
    judgment = Terminal()
    judgment("init")
    yield from _tests(judgment)
    _plans(judgment)
    _goals(judgment)
    with mock.patch.object(sys, "path", list(sys.path)):  # Loading a judge adds its folder.
        yield from _labels(judgment)
    _lessons(judgment)
    judgment("prune --before 2999-01-01 --dry-run", "prune --dry-run")
    judgment("prune --before 2999-01-01", "prune")
    yield "prune: goals left", exactly(judgment("goals"))
    judgment("prune", "prune, with no time")
    yield from judgment.facts
