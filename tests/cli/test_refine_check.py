"""`judgment refine check`, with real git. The agent is a rule, or a seeded coin."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from benchmarks.check import checked
from judgment_graph.cli import app
from judgment_graph.refining.not_worse import NotWorse
from judgment_graph.refining.significance import Outcome, Trial
from tests.commands import JUDGMENT, judgment
from tests.projects import git, repository, write

GRAPH = """\
from pathlib import Path
from judgment_graph import Workspace, refinement_graph

def replay(files, case):
    with open(Path(__file__).parents[1] / "replays", "a") as log:
        log.write(".")
    text = "".join(files.values())
    if "RAISE" in text:
        raise PermissionError("no | key <b>")
    return case.get("needs", "") in text

CASES = [{"id": "re|fund <b>", "needs": "30 días"}, *({"id": n} for n in range(9))]
FILES = ["agent.yaml#prompt", "提示/*.md"]
graph = refinement_graph("shop", workspace=Workspace(".judgment"), files=FILES, cases=CASES, replay=replay)
"""
AGENT = "prompt: Refunds within 30 días.\nlimit: 100\n"


@pytest.fixture
def repo(tmp_path, monkeypatch):
    files = {"gate.py": GRAPH, "agent.yaml": AGENT, "提示/tone.md": "Be kind.\n", ".gitignore": "__pycache__\n"}
    monkeypatch.chdir(folder := repository(tmp_path / "repo", files))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield folder
    sys.modules.pop("gate", None)


def check(*words, code=0, base="HEAD"):
    return judgment("refine", "check", "--graph", "gate:graph", "--base", base, *words, code=code)


@pytest.mark.parametrize(
    "change",
    [{}, {"agent.yaml": AGENT.replace("100", "9000")}, {"提示/tone.md": "Be kind.\r\n"}, {"other.md": "New."}],
    ids=["nothing", "outside the string", "line ends", "another file"],
)
def test_nothing_is_replayed_when_no_prompt_changed(repo, change):
    write(repo, change)
    assert ("nothing was replayed" in check(), Path("../replays").exists()) == (True, False)


@pytest.mark.parametrize(
    "change", [{"提示/tone.md": "Be brief. " * 5000}, {"提示/tone.md": None}, {"提示/new.md": "Hi."}]
)
def test_a_harmless_change_of_any_size_is_not_worse_and_nothing_is_written(repo, change):
    git(write(repo, change), "add", "-A"), git(repo, "commit", "-qm", "Change")
    found = check("--json", base="HEAD~")
    assert (found["result"], found["changed"], git(repo, "status", "--porcelain")) == ("not worse", [*change], "")
    assert found["replays"] == len(Path("../replays").read_text())


def test_one_broken_case_is_worse_and_the_comment_shows_it_as_text(repo):
    write(repo, {"agent.yaml": AGENT.replace("30", "3")})
    comment = check("--markdown", code=1)
    assert comment.lstrip().startswith("### Prompt check: worse")  # An old rich adds an empty line on stderr.
    [row] = (line for line in comment.splitlines() if "broken" in line and line.startswith("|"))
    assert ("`re\\|fund <b>`" in row, "| 0/" in row) == (True, True)


def test_an_error_or_too_few_pairs_is_undecided(repo):
    write(repo, {"提示/tone.md": "Be brief."})
    assert "neither shown nor ruled out" in check("--max-pairs", 1, code=3)
    write(repo, {"提示/tone.md": "RAISE"})
    assert "PermissionError" in check(code=3)


@pytest.mark.parametrize(
    ("moved", "code", "said"),
    [(AGENT, 0, "No prompt has changed"), (AGENT.replace("30", "3"), 1, "broken"), ("prompt: No.", 3, "has no b.yaml")],
    ids=["as it was", "and broken", "beyond recognition"],
)
def test_a_renamed_prompt_is_compared_with_its_old_self(repo, moved, code, said):
    git(write(repo, {"agent.yaml": AGENT + (rest := "note: It stays as it is.\n" * 3)}), "commit", "-qam", "More")
    moved += rest * (code != 3)
    git(write(repo, {"agent.yaml": None, "b.yaml": moved, "gate.py": GRAPH.replace("agent.", "b.")}), "add", "-A")
    assert said in check(code=code)


@pytest.mark.parametrize("entry", ["agnet.yaml#prompt", "gone/*.md", "提示/tone.md#Rules"])
def test_an_entry_that_matches_nothing_is_no_pass(repo, entry):
    write(repo, {"gate.py": GRAPH.replace("agent.yaml#prompt", entry), "agent.yaml": "prompt: No."})
    assert entry in check(code=2)


def test_what_the_agent_prints_stays_out_of_the_result(repo):
    noisy = GRAPH.replace("    text =", "    print('step'), os.system('echo child')\n    text =")
    noisy = "import os\nprint('loading')\n" + noisy.replace('"needs": "30', '"goal": "Say the term", "needs": "30')
    write(repo, {"gate.py": noisy, "agent.yaml": "prompt: No."})
    words = ["refine", "check", "--graph", "gate:graph", "--base", "HEAD", "--json"]
    done = subprocess.run([*JUDGMENT, *words], capture_output=True, text=True)
    assert json.loads(done.stdout)["cases"][0]["goal"] == "Say the term"
    assert {"loading", "step", "child"} <= set(re.findall("loading|step|child", done.stderr))


def test_a_project_in_a_folder_of_the_repository(repo, monkeypatch):
    write(repo, {"app/gate.py": GRAPH, "app/agent.yaml": AGENT, "app/提示/a.md": "A."})
    git(repo, "add", "."), git(repo, "commit", "-qm", "Move")
    monkeypatch.chdir(write(repo / "app", {"agent.yaml": "prompt: No refunds."}))
    assert check("--json", code=1)["changed"] == ["agent.yaml#prompt"]


@pytest.mark.parametrize(
    ("words", "base", "said"),
    [
        ([], "origin/main", "no remote. Give HEAD, or a local branch: "),
        ([], "--output=x", "knows no commit"),
        (["--margin", "10"], "HEAD", "--margin"),
        (["--margin", "0"], "HEAD", "--margin"),
        (["--margin", "1"], "HEAD", "--margin"),
        (["--markdown", "--json"], "HEAD", "not both"),
    ],
)
def test_bad_input_is_never_taken_for_a_result(repo, words, base, said):
    result = CliRunner().invoke(app, ["refine", "check", "--graph", "gate:graph", f"--base={base}", *words])
    assert (result.exit_code, said in result.output) == (2, True)


@pytest.mark.parametrize(
    ("after", "never"), [([0.85] * 25, "worse"), ([0.65] * 25, "not worse"), ([0, *[0.85] * 24], "not worse")]
)
def test_the_rule_with_a_flaky_agent(after, never):
    results = [checked(NotWorse(), [0.85] * 25, after, random.Random(seed))[0] for seed in range(12)]
    assert results.count(never) + results.count("undecided") <= 1


def test_a_check_that_cannot_run_still_prints_a_comment(repo):
    git(repo, "remote", "add", "origin", str(repo))
    result = CliRunner().invoke(app, ["refine", "check", "--graph", "gate:graph", "--base=origin/main", "--markdown"])
    assert (result.exit_code, "shallow clone" in result.stdout) == (2, True)
    assert result.stdout.startswith("### Prompt check: could not run\n\n`Git knows no commit")


def test_a_file_that_is_moved_in_beside_the_prompts_is_a_change(repo):
    git(write(repo, {"drafts/admin.md": "RAISE\n"}), "add", "-A"), git(repo, "commit", "-qm", "Draft")
    git(repo, "mv", "drafts/admin.md", "提示/admin.md")
    assert check("--json", code=3)["changed"] == ["提示/admin.md"]


def test_a_folder_that_is_renamed_with_its_glob_is_no_change(repo):
    git(repo, "mv", "提示", "texts"), write(repo, {"gate.py": GRAPH.replace("提示", "texts")})
    assert "No prompt has changed" in check()


def test_a_link_that_leads_out_of_the_files_is_named(repo):
    (write(repo, {"shared/de.md": "Hallo."}) / "提示/de.md").symlink_to("../shared/de.md")
    assert "提示/de.md is a link" in check(code=2)


@pytest.mark.parametrize("given", ["0", "1", "'Set the key.'"])
@pytest.mark.parametrize(("before", "code"), [("CASES = ", 2), ("    text = ", 3)], ids=["on import", "in a replay"])
def test_an_exit_in_the_users_code_is_no_result(repo, before, code, given):
    indent = before[: len(before) - len(before.lstrip())]
    write(repo, {"gate.py": GRAPH.replace(before, f"{indent}raise SystemExit({given})\n{before}"), "提示/a.md": "A."})
    assert "SystemExit" in check("--markdown", code=code)


def test_a_deterministic_loss_within_the_margin_is_worse():
    trials = {"a": Trial([Outcome(True, 0.95)], [Outcome(True, 0.86)], 0.05)}
    assert NotWorse(deterministic=True).assess(trials).result == "worse"


def test_a_flaky_case_that_no_longer_passes_is_not_let_through():
    steady = {str(n): Trial([Outcome(True)] * 3, [Outcome(True)] * 3, 0) for n in range(24)}
    flaky = Trial([Outcome(n % 3 == 0) for n in range(24)], [Outcome(False)] * 24, 0)
    assert NotWorse().assess(steady | {"flaky": flaky}).result == "undecided"


def test_a_linked_folder_that_a_glob_does_not_enter_is_named(repo):
    write(repo, {"shared/de.md": "Hallo.", "gate.py": GRAPH.replace("提示/*.md", "提示/**/*.md")})
    (repo / "提示/shared").symlink_to("../shared")
    assert "提示/shared/de.md is a link" in check(code=2)


def with_submodule(repo, graph):
    """The rule moves to a submodule, and the last commit points at a version of it that has lost the rule."""
    shared = repository(repo.parent / "shared", {"refunds.md": "Within 30 días."})
    git(repo, "submodule", "add", "-q", str(shared), "提示/shared")
    git(write(repo, {"agent.yaml": "prompt: Hi.\n", "gate.py": graph}), "commit", "-qam", "Share")
    git(write(repo / "提示/shared", {"refunds.md": "Never."}), "commit", "-qam", "Drop")
    git(repo, "commit", "-qam", "Follow")


@pytest.mark.parametrize(
    "graph",
    [GRAPH.replace("提示/*.md", "提示/**/*.md"), GRAPH.replace("files=FILES", 'files=["*.md"], root="提示/shared"')],
    ids=["under a glob", "as the root"],
)
def test_a_submodules_prompts_are_read_as_the_base_had_them(repo, graph):
    with_submodule(repo, graph)
    git(repo, "branch", "before", "HEAD~")
    assert check("--json", base="before", code=1)["changed"][0].endswith("refunds.md")
    assert "No prompt has changed" in check()


def test_a_submodule_that_is_not_checked_out_matters_only_if_it_has_moved(repo):
    with_submodule(repo, GRAPH.replace("提示/*.md", "提示/**/*.md"))
    git(repo, "submodule", "deinit", "-q", "-f", "提示/shared")
    assert ("No prompt has changed" in check(), "submodule 提示/shared" in check(base="HEAD~", code=2)) == (True, True)
