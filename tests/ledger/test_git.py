"""A team that shares `.judgment/` through real git."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from judgment_graph import StorageError, Workspace
from tests.lessons import FIELDS, Clock, codified, file_of, pattern_of
from tests.projects import git

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
PROMPT = {"files": ["prompt.md"]}


class Team:
    def __init__(self, folder):
        self.folder, self.clock = folder, Clock()
        self.workspace = Workspace.init(folder / ".judgment", ["default"], self.clock)
        self.ledger = self.workspace.ledger
        (folder / "prompt.md").write_text("Be kind.\n")
        git(folder, "init", "-q", "-b", "main")

    def commit(self):
        git(self.folder, "add", "-A"), git(self.folder, "commit", "-qm", "Work", "--allow-empty")

    @contextmanager
    def branch(self, name):
        """Each starts from main, on a day of its own."""
        self.commit(), git(self.folder, "checkout", "-qb", name), self.clock.skip(1.3)
        yield
        self.commit(), git(self.folder, "checkout", "-q", "main")

    def merge(self):
        """Merge the branches a and b, and return the paths that conflict."""
        git(self.folder, "merge", "-q", "a")
        try:
            git(self.folder, "merge", "--no-edit", "b")
        except subprocess.CalledProcessError:
            return git(self.folder, "diff", "--name-only", "--diff-filter=U").split() or ["no file"]
        return []

    def fix(self, pattern):
        self.ledger.apply(self.ledger.approve(self.ledger.recommend(pattern.id, **PROMPT).id).id, **PROMPT)

    def errors(self):
        return [(problem.path, problem.message) for problem in self.ledger.validate() if problem.severity == "error"]


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


@pytest.fixture
def ledger(team):
    return team.ledger


def test_branches_that_capture_codify_and_detect_different_things_merge_cleanly(team, ledger):
    waiting = {name: ledger.capture(f"Old {name}.") for name in "ab"}
    for name in "ab":
        with team.branch(name):
            ledger.codify(waiting[name].id, **FIELDS | {"diagnosed_cause": name})
            codified(ledger, name, 2), ledger.capture(f"New {name}."), ledger.detect()
    assert (team.merge(), team.errors(), len(ledger.entries())) == ([], [], 8)
    assert ([p.member_count for p in ledger.detect()], git(team.folder, "status", "--porcelain")) == ([3, 3], "")


def test_a_branch_that_empties_a_folder_does_not_take_anothers_new_entries_with_it(team, ledger):
    old = [ledger.capture(f"The window is 30 days, ticket {n}.") for n in range(3)]
    with team.branch("a"):
        for entry in old:
            ledger.codify(entry.id, **FIELDS)
    with team.branch("b"):
        new = ledger.capture("The depot is closed.")
    assert (team.merge(), file_of(team.workspace, new.id).parent.name) == ([], "raw")


@pytest.mark.parametrize(("state", "folder"), [("raw", "codified"), ("raw", "resolved"), ("codified", "resolved")])
def test_an_entry_in_the_wrong_folder_is_read_as_what_it_is(team, ledger, state, folder):
    entry = ledger.capture("The depot is closed.")
    entry = entry if state == "raw" else ledger.codify(entry.id, **FIELDS)
    (path := file_of(team.workspace, entry.id)).rename(path.parents[1] / folder / path.name)
    assert (ledger.get(entry.id), ledger.entries(), ledger.context("default").ids) == (entry, [entry], [entry.id])
    assert f"it is {state}, and belongs in ledger/{state}/" in [problem.message for problem in ledger.validate()]
    moved = ledger.codify(entry.id, **FIELDS) if state == "raw" else ledger.resolve(entry.id, "Done")
    assert (moved.id, file_of(team.workspace, entry.id).parent.name) == (entry.id, moved.state)


@pytest.mark.parametrize("applies", [False, True])
def test_when_both_detect_one_cause_only_its_patterns_file_conflicts(team, ledger, applies):
    codified(ledger, count=3)
    for name in "ab":
        with team.branch(name):
            codified(ledger)
            [pattern] = ledger.detect()
            if applies and name == "a":
                team.fix(pattern)
    path = f".judgment/patterns/{pattern.id}.yaml"
    assert team.merge() == [path]
    assert team.errors() == [(path.removeprefix(".judgment/"), "it has git's conflict markers")]
    git(team.folder, "checkout", "--ours", path)
    assert [(p.member_count, p.status) for p in ledger.detect()] == [(5, "active")]


@pytest.mark.parametrize("words", [0, 20, 300])
def test_an_entry_that_both_codified_and_one_resolved_counts_once(team, ledger, words):
    ids = [ledger.capture(f"Mistake {n}. " + " ".join(f"wört{n}{m}" for m in range(words))).id for n in range(3)]
    for name in "ab":
        with team.branch(name):
            for id in ids:
                ledger.codify(id, **FIELDS)
            if name == "a":
                team.fix(ledger.detect()[0])
    assert (team.merge(), len(list(team.workspace.path.glob("ledger/*/*.yaml")))) == ([], 6)
    assert ([e.state for e in ledger.entries()], ledger.get(ids[0]).state) == (["resolved"] * 3, "resolved")
    assert ([(p.member_count, p.status) for p in ledger.detect()], ledger.similar("policy")[0].count) == (
        [(3, "addressed")],
        3,
    )
    ledger.resolve(ids[0], "It held", held=True), ledger.forget(ids[1])
    assert sorted(path.stem for path in team.workspace.path.glob("ledger/*/*.yaml")) == [ids[0], ids[2], ids[2]]


def test_a_lesson_that_one_branch_replaces_and_the_other_codifies_is_replaced(team, ledger):
    wrong, right = ledger.capture("The window is 14 days."), ledger.capture("The depot is closed.")
    with team.branch("a"):
        ledger.codify(wrong.id, **FIELDS), ledger.codify(right.id, **FIELDS), ledger.capture("The window is wide.")
    with team.branch("b"):
        ledger.capture("The window is 30 days.", replaces=wrong.id), team.workspace.lessons.enforce(right.id)
    assert (team.merge(), {(each.text, each.enforced) for each in team.workspace.lessons.list()}) == (
        [],
        {("The window is 30 days.", False), ("The window is wide.", False), ("The depot is closed.", True)},
    )


def test_two_fixes_to_one_prompt_each_keep_the_text_that_they_replaced(team, ledger):
    for name in "ab":
        with team.branch(name):
            team.fix(pattern_of(ledger, name, fields={"proposed_fix": f"Do {name}."}))
    assert team.merge() == ["prompt.md"]
    (team.folder / "prompt.md").write_text("Be kind.\n\nDo a.\n\nDo b.\n")
    team.fix(pattern_of(ledger, "c"))
    assert [path.name.split("_")[1] for path in sorted(team.workspace.path.glob("versions/*"))] == [
        "v0001",
        "v0001",
        "v0002",
    ]


@pytest.mark.parametrize(
    "name", ["versions/a_v0001.yaml", "recipes/a.yaml", "labels/a.json", "notes/a.md", "config.yaml"]
)
def test_conflict_markers_in_any_file_are_an_error(team, ledger, name):
    (path := team.workspace.path / name).parent.mkdir(exist_ok=True)
    path.write_bytes(b"a: 1\r\n<<<<<<< HEAD\r\nb: 1\r\n=======\r\nb: 2\r\n>>>>>>> b\r\n")
    ledger_problems = [str(problem) for problem in ledger.validate() if problem.severity == "error"]
    assert ledger_problems == [f"{name}:2: error: it has git's conflict markers"]


def test_a_correction_about_conflict_markers_is_no_error(team, ledger):
    ledger.capture("Never leave\n<<<<<<< HEAD\nin a file.")
    assert team.errors() == []


@pytest.mark.parametrize("value", ["900\n<<<<<<< HEAD\n=======\n>>>>>>> b", "900 days"])
def test_nothing_is_written_under_a_config_that_cannot_be_read(team, ledger, value):
    [entry] = codified(ledger)
    ledger.resolve(entry.id, "Done"), team.clock.skip(100)
    (team.workspace.path / "config.yaml").write_text(f"judgment_phase:\n  archive_after_days: {value}\n")
    team.commit()
    for write in (
        ledger.archive,
        ledger.detect,
        lambda: ledger.capture("x"),
        lambda: team.workspace.lessons.retire(entry.id),
    ):
        with pytest.raises(StorageError, match=r"config\.yaml, line \d"):
            write()
    assert (git(team.folder, "status", "--porcelain"), len(ledger.entries())) == ("", 1)


def test_comments_and_typed_values_outlast_every_rewrite(team, ledger):
    entries = [ledger.capture(text) for text in ("yes", "12:30", "Two\nlines # and a hash")]
    paths = [file_of(team.workspace, entry.id) for entry in entries]
    for path in paths:
        text = (
            path.read_text()
            .replace("codified: null", "codified: null  # Ask Ana")
            .replace("changelog:", "changelog:  # Log")
        )
        path.write_text(f"# Top\n---\n{text}zip: 01234  # As typed\nanswer: NO\n")
    for entry in entries:
        ledger.codify(entry.id, **FIELDS | {"expected_result": "on", "detected_via": "1_000", "note": "a\nb: c"})
    [pattern] = ledger.detect()
    (path := file_of(team.workspace, pattern.id)).write_text(
        path.read_text().replace("never: []", "never:\n  # Legal\n  - Guess  # Ever")
    )
    codified(ledger), team.fix(ledger.detect()[0])
    assert all(comment in path.read_text() for comment in ("# Legal", "# Ever", "status: addressed"))
    for entry in entries:
        text, now = file_of(team.workspace, entry.id).read_text(), ledger.get(entry.id)
        assert [
            part for part in ("# Top", "# Ask Ana", "# Log", "zip: 01234  # As typed", "answer: NO") if part not in text
        ] == []
        assert (now.state, now.raw_correction, now.codified["expected_result"]) == (
            "resolved",
            entry.raw_correction,
            "on",
        )


def test_a_fix_keeps_the_comments_of_a_yaml_prompt_and_of_a_baseline(team, ledger):
    (prompt := team.folder / "agent.yaml").write_text("# Top\nlessons: []  # None yet\nname: a  # Ours\n")
    fix = ledger.recommend(pattern_of(ledger).id, files=["agent.yaml"])
    ledger.apply(ledger.approve(fix.id).id, files=["agent.yaml"])
    (baseline := file_of(team.workspace, "default_baseline")).write_text(f"# Agreed in May\n{baseline.read_text()}")
    team.fix(pattern_of(ledger, "B", fields={"fix_action_type": "domain_reassessment"}))
    assert (prompt.read_text().count("#"), baseline.read_text().count("# Agreed in May")) == (3, 1)
    assert "reassessed" in baseline.read_text()


@pytest.mark.parametrize("change", ["edit", "codify", "forget"])
def test_git_does_not_take_a_new_entry_for_one_that_has_moved(team, ledger, change):
    old = ledger.capture("Keep the glossary.")
    with team.branch("a"):
        ledger.codify(old.id, **FIELDS), (new := ledger.capture("Keep the brand."))
    with team.branch("b"):
        path, _ = file_of(team.workspace, old.id), ledger.capture("Keep the units.")
        if change == "edit":
            path.write_text(path.read_text().replace("agent: null", "agent: german"))
        else:
            team.clock.skip(-1.3)
            ledger.codify(old.id, **FIELDS) if change == "codify" else ledger.forget(old.id)
    conflicts = team.merge()
    assert (ledger.get(new.id), [old.id in path for path in conflicts]) == (new, [True] * (change == "edit"))
    assert (len(ledger.entries()), ledger.get(old.id).state) == (3, "codified")


@pytest.mark.parametrize("domains", [("翻訳", "経理"), ("sql", "sql")])
def test_branches_that_add_domains_merge_cleanly(team, ledger, domains):
    for name, domain in zip("ab", domains, strict=True):
        with team.branch(name):
            Workspace.init(team.workspace.path, [domain], team.clock).ledger.capture(f"Rule {name}.", domain)
    assert (team.merge(), team.errors()) == ([], [])
    assert all(ledger.capture("More.", domain).id in ledger.context(domain).ids for domain in domains)


def test_the_longer_markers_of_a_conflict_within_a_conflict_are_found(team, ledger):
    path = file_of(team.workspace, ledger.capture("The depot is closed.").id)
    path.write_text(f"<<<<<<<< HEAD:a\n{path.read_text()}========\n>>>>>>>> b:c\n")
    assert [message for _, message in team.errors()] == ["it has git's conflict markers"]
