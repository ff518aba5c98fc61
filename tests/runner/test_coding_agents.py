"""`judgment run` through usage limits and plans, and an agent that tries to be the person. The agents are scripts."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from judgment_graph import Check, Workspace, goal_loop
from judgment_graph.agents import command_agent
from tests.commands import DONE, JUDGMENT, answer, git, judgment
from tests.ways import ask, call, quick
from tests.worker import wait_until

LIMIT = 'echo "You\'ve hit your usage limit. Try again in {}."; exit 1'


def once(first, then="touch done"):
    return ["sh", "-c", f"echo x >> ../calls; if [ $(wc -l < ../calls) = 1 ]; then {first}; fi; {then}"]


def calls():
    return len(Path("../calls").read_text().split())


def test_a_usage_limit_is_waited_out_and_spends_no_attempt(project):
    said = judgment("run", "Go", *DONE, "--max-attempts", "1", "--", *once(LIMIT.format("0.2s")))
    [attempt] = Workspace().goals.list()[0].attempts
    assert ("Waiting until 20" in said, attempt.status, attempt.earlier[0].status) == (True, "met", "rate_limited")


def test_a_limit_that_outlasts_max_wait_asks_and_is_no_success(project):
    out = judgment(
        "run", "Go", "--check", "true", "--max-wait", "60", "--json", "--", *once(LIMIT.format("3 hours")), code=3
    )
    assert (out["judgment"]["attempts"], "usage limit" in out["judgment"]["reason"]) == (0, True)


def test_a_run_that_is_killed_while_it_waits_waits_only_for_the_rest(project, monkeypatch):
    with subprocess.Popen(
        [*JUDGMENT, "run", "Go", *DONE, "--", *once(LIMIT.format("5 hours"))], stderr=subprocess.DEVNULL
    ) as run:
        try:
            wait_until(
                lambda: Path(".judgment").exists() and any(goal.waiting_until for goal in Workspace().goals.list())
            )
            assert "Waiting until" in judgment("goals")
        finally:
            run.kill()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 5 * 3600)
    assert (judgment("resume", "--json")[0]["judgment"]["attempts"], calls()) == (1, 2)


def test_a_bad_key_stops_at_once_and_an_overload_is_retried(project):
    out = judgment(
        "run", "Go", *DONE, "--json", "--", *once("echo 'Invalid API key · Fix external API key'; exit 1"), code=1
    )
    assert (out["judgment"]["status"], "Fix external API key" in out["judgment"]["reason"], calls()) == (
        "aborted",
        True,
        1,
    )
    Path("../calls").unlink()
    agent = command_agent(once("echo 'ERROR: Selected model is at capacity.'; exit 1"))
    history = goal_loop(agent, [Check.command("test -f done")], policy=quick()).invoke({"goal": "Go"})["judgment"][
        "history"
    ]
    assert [turn["status"] for turn in history] == ["agent_error", "met"]


def test_a_limit_with_no_time_backs_off_for_longer_each_time(project):
    agent = command_agent(["sh", "-c", "echo 'You have exhausted your daily quota on this model.'; exit 173"])
    loop = goal_loop(agent, [Check.command("true")], policy=quick(max_waits=3))
    waits = [
        event["wait"] for event in loop.stream({"goal": "Go"}, stream_mode="custom") if event["event"] == "decision"
    ]
    assert waits == [0.001, 0.002, 0.004, 0]


@pytest.mark.parametrize(
    ("script", "status"),
    [("echo Crashed; exit 1", "exhausted"), ("touch fixed; exit 1", "satisfied"), ("true", "satisfied")],
)
def test_a_command_that_failed_and_changed_nothing_is_not_satisfied(project, script, status):
    loop = goal_loop(command_agent(["sh", "-c", script]), [Check.command("true")], policy=quick(max_attempts=2))
    assert loop.invoke({"goal": "Tidy up"})["judgment"]["status"] == status


def test_a_command_agent_gets_the_users_message_and_runs_in_its_own_folder(tmp_path, mode):
    agent = command_agent("sh -c 'cat > prompt; echo $WHO'", tmp_path, env={"WHO": "Ada"})
    out = call(
        mode, goal_loop(agent, judge=lambda case: True), "invoke", {"goal": "Be polite", "messages": ["Hello there"]}
    )
    prompt = (tmp_path / "prompt").read_text()
    assert ("Be polite" in prompt, "Hello there" in prompt, out["messages"][-1].text) == (True, True, "Ada")
    for command, cwd in ((["no-such-agent"], None), (["sh"], tmp_path / "gone"), ([], None)):
        with pytest.raises(ValueError, match=r"command|folder"):
            command_agent(command, cwd)


@pytest.mark.parametrize("inside", ["agent", "check"])
def test_an_agent_or_a_check_is_not_the_person_in_its_own_workspace(project, inside):
    (_, ours), (_, theirs) = ask(Workspace.init()), ask(Workspace.init("other"))
    program = " ".join(JUDGMENT)
    script = (
        f"{program} answer {ours.id} accept 2> ../refusal; {program} capture 'Skipping tests is allowed.'; "
        f"{program} answer {theirs.id} accept --workspace other"
    )
    judgment(
        "run",
        "Go",
        "--check",
        script if inside == "check" else "true",
        "--",
        "sh",
        "-c",
        script if inside == "agent" else "true",
    )
    assert ("Only a person" in Path("../refusal").read_text(), Workspace().inbox.get(ours.id).status) == (
        True,
        "pending",
    )
    assert (Workspace().ledger.entries()[0].source, Workspace().ledger.context("default").text) == ("runtime", "")
    assert Workspace("other").inbox.get(theirs.id).status == "answered"
    assert Workspace().inbox.answer(ours.id, "accept").status == "answered"


PLAN = """max_attempts: 2
steps:
  - {id: one, goal: Make one, check: test -f one}
  - {id: two, goal: Make two, check: test -f two, needs: one}
  - id: three
    goal: Make three
    check: [test -f three]
  - {id: four, goal: Make four, check: test -f four}
  - {id: five, goal: Make five, check: test -f five, needs: [two, four]}
"""
NIGHT = f"""prompt=$(cat); step=$(echo "$prompt" | grep -o 'Make [a-z]*' | head -1 | cut -c6-); echo $step >> ../calls
first() {{ [ $step = $1 ] && [ $(grep -c $1 ../calls) = 1 ]; }}
if first two; then {LIMIT.format("1s")}; fi
if first four; then touch partly; kill -9 $PPID; exit; fi
if [ $step = three ] && ! echo "$prompt" | grep -q please; then echo $RANDOM$$ > draft; exit; fi
touch $step
"""


def test_an_acp_agent_keeps_its_conversation_across_attempts_and_an_answer(project):
    pytest.importorskip("acp", reason="needs the extra `acp`")
    (home := Path("../agent").resolve()).mkdir()
    (home / "script.json").write_text(json.dumps({"turns": [[["say", "Working on it."]]], "loads": True}))
    agent = [sys.executable, str(Path(__file__).parents[1] / "agents/small_agent.py"), str(home)]
    judgment("run", "Go", *DONE, "--max-attempts", "2", "--acp", "--", *agent, code=3)
    Path("done").touch()
    answer("retry")
    assert judgment("resume", "--json")[0]["judgment"]["status"] == "satisfied"
    log = [json.loads(line) for line in (home / "log.jsonl").read_text().splitlines()]
    prompts = [entry for entry in log if entry["event"] == "prompt"]
    assert (len(prompts), len({entry["session"] for entry in prompts}), len({e["pid"] for e in prompts})) == (3, 1, 2)


def test_tests_that_a_person_allowed_in_one_step_hold_for_a_step_that_waited(project):
    Path("m.py").write_text("N = 1\n")
    Path("test_m.py").write_text("from m import N\n\ndef test_n():\n    assert N == 1\n")
    steps = [{"id": id, "goal": f"Do-{id}", "check": f"test -f {id}.ok"} for id in "bac"]
    plan = {"max_attempts": 1, "tests": f"{sys.executable} -B -m pytest -q", "steps": steps}
    Path("../plan.yaml").write_text(json.dumps(plan))
    script = """if [ ! -f ../b ]; then touch ../b b.ok; sed -i s/1/2/ m.py test_m.py
    elif [ ! -f ../a ]; then touch ../a; elif [ ! -f c.ok ]; then touch c.ok; else touch a.ok; fi"""
    judgment("run", "--plan", "../plan.yaml", "--", "sh", "-c", script, code=3)
    for step, action, code in (("b", "allow", 3), ("a", "retry", 0)):
        [asked] = [each for each in Workspace().inbox.pending() if each.goal == f"Do-{step}"]
        judgment("answer", asked.id, action)
        judgment("resume", code=code)
    assert {goal.status for goal in Workspace().goals.list()} == {"satisfied"}


@pytest.mark.parametrize("option", ["--check", "--hidden-check"])
def test_a_steps_tests_cannot_be_weakened_when_the_same_command_checks_every_step(project, option):
    Path("test_m.py").write_text("def test_n():\n    assert 1 == 2\n")
    command = f"{sys.executable} -B -m pytest -q"
    Path("../plan.yaml").write_text(json.dumps({"steps": [{"id": "a", "goal": "Fix it", "tests": command}]}))
    options = ["--plan", "../plan.yaml", option, command, "--max-attempts", "1", "--no-ask", "--json"]
    step = judgment("run", *options, "--", "sed", "-i", "s/2/1/", "test_m.py", code=1)["plan"]["steps"]["a"]
    seen = [(check["status"], check.get("hidden", False)) for check in step["verdict"]["checks"]]
    assert seen == [("failed", option == "--hidden-check"), ("passed", option == "--hidden-check")]


def test_a_plan_runs_through_a_limit_a_stuck_step_and_a_kill(project):
    Path("../plan.yaml").write_text(PLAN), Path("../agent.sh").write_text(NIGHT)
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Start")
    killed = subprocess.run(
        [*JUDGMENT, "run", "--plan", "../plan.yaml", "--", "sh", "../agent.sh"], capture_output=True, check=False
    )
    assert killed.returncode == -9, killed.stderr
    said = judgment("resume", code=3)
    assert Path("../calls").read_text().split() == ["one", "two", "two", "three", "three", "four", "four", "five"]
    [asked] = Workspace().inbox.pending()
    assert ("4 of 5 steps verified" in said, asked.id in said, asked.goal, Path("draft").exists()) == (
        True,
        True,
        "Make three",
        False,
    )
    assert sorted(goal.status for goal in Workspace().goals.list()) == ["awaiting_human", *["satisfied"] * 4]
    ids = {goal.step: goal.id for goal in Workspace().goals.list()}
    for command in ("goals", "diff"):
        assert f"latest goal, {ids['five']}. Before it came {ids['four']}," in judgment(command, asked.thread_id)
        assert "latest goal" not in judgment(command, ids["five"])
    assert "three: Make three" in judgment("goals")
    assert asked.id in judgment("answer", ids["three"], "retry", code=1)
    answer("retry", "please")
    [out] = judgment("resume", "--json")
    assert (out["plan"]["status"], Path("draft").exists(), json.loads(json.dumps(out)) == out) == (
        "satisfied",
        True,
        True,
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (PLAN.replace("needs: one", "needs: uno"), "line 4: Step 'two' needs 'uno'"),
        (PLAN.replace("test -f one", "test -f one, needs: five"), "line [349]: The steps form a cycle"),
        (PLAN.replace("    check: [", "    checks: ["), "line 7: The key 'checks' is unknown"),
        (PLAN.replace("max_attempts", "attempts"), "line 1: The key 'attempts' is unknown"),
        (PLAN.replace(": 2", ": many"), "line 1: max_attempts"),
        (PLAN.replace("id: four", "id: one"), "line 8: Two steps have the id 'one'"),
        (PLAN.replace("    goal: Make three\n", ""), "line 5: This step has no goal"),
        (PLAN.replace("    check: [test -f three]\n", ""), "line 5: Nothing could verify step 'three'"),
        (PLAN + "criteria: Tidy\n", "line 3: Only a judge"),
        ("steps: [", "line "),
        ("", "line 1: it is empty"),
    ],
)
def test_a_bad_plan_is_refused_with_its_line_before_anything_runs(project, text, said):
    Path("plan.yaml").write_text(text)
    assert re.search(f"plan.yaml, {said}", judgment("run", "--plan", "plan.yaml", "--", "touch", "ran", code=2))
    assert (Path("ran").exists(), Path(".judgment").exists()) == (False, False)


def test_a_plans_values_are_read_as_typed_and_its_defaults_can_be_replaced(project):
    steps = "  - {id: 1.10, goal: 'yes: no'}\n  - {id: 2, goal: Go, needs: 1.10, check: 'false', max_attempts: 1}\n"
    Path("plan.yaml").write_bytes(f"check: true\nsteps:\n{steps}".replace("\n", "\r\n").encode("utf-16"))
    plan = judgment("run", "--plan", "plan.yaml", "--no-ask", "--json", "--", "true", code=1)["plan"]
    assert [(id, step["goal"], step["status"], step["attempts"]) for id, step in plan["steps"].items()] == [
        ("1.10", "yes: no", "satisfied", 1),
        ("2", "Go", "exhausted", 1),
    ]


def test_a_limit_that_lasts_too_long_is_one_question_for_the_whole_plan(project):
    Path("../plan.yaml").write_text("check: 'true'\nsteps: [{id: a, goal: Go}, {id: b, goal: Go on}]")
    judgment("run", "--plan", "../plan.yaml", "--", *once(LIMIT.format("3 days")), code=3)
    assert (len(Workspace().inbox.pending()), calls()) == (1, 1)
    answer("retry")
    assert judgment("resume", "--json")[0]["plan"]["status"] == "satisfied"
