"""The folder as people, git, other processes and IVD treat it."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from datetime import datetime

import pytest

from benchmarks.recorded import SHARED
from judgment_graph import StorageError, Workspace
from judgment_graph.ledger.values import digest
from tests.lessons import FIELDS, codified, edit, file_of, load, pattern_of
from tests.ways import ask, shared_rows


def python(code, *args):
    prelude = "import os, sys; from judgment_graph import Workspace; ledger = Workspace(sys.argv[1]).ledger\n"
    return subprocess.Popen([sys.executable, "-c", prelude + code, *map(str, args)])


def test_eight_processes_that_capture_the_same_words_lose_nothing(workspace, ledger):
    code = f"for _ in range(10): ledger.codify(ledger.capture('Same.').id, **{FIELDS}); ledger.detect()"
    workers = [python(code, workspace.path) for _ in range(8)]
    assert [worker.wait() for worker in workers] == [0] * 8
    assert (len(ledger.entries(state="codified")), ledger.patterns()[0].member_count) == (80, 80)


@pytest.mark.skipif(os.name != "posix", reason="needs kill -9")
@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_kill_in_the_middle_of_a_move_leaves_exactly_one_entry(workspace, ledger, renames):
    code = (
        f"real, left = os.replace, [{renames}]\n"
        "def replace(*paths):\n"
        "    if left[0]: real(*paths); left[0] -= 1\n"
        "    if not left[0]: os.kill(os.getpid(), 9)\n"
        f"os.replace = replace; ledger.codify(sys.argv[2], **{FIELDS})"
    )
    assert python(code, workspace.path, ledger.capture("Once.").id).wait() == -9
    [entry] = ledger.entries()
    assert entry.state == ("codified" if renames == 2 else "raw")
    assert (entry if renames == 2 else ledger.codify(entry.id, **FIELDS)).cause == FIELDS["diagnosed_cause"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_two_branches_that_captured_corrections_merge(tmp_path, workspace, ledger):
    def git(*commands):
        for command in commands:
            identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
            subprocess.run(["git", *identity, *command.split()], cwd=tmp_path, check=True, capture_output=True)

    git("init -b main", "add -A", "commit -m start")
    for branch in ("a", "b"):
        git(f"checkout -b {branch} main")
        ledger.capture("Same words.")
        workspace.inbox.answer(ask(workspace, branch)[1].id, "retry", "Same words.")
        ledger.entries()
        git("add -A", "commit -m more")
    git("merge a -m both")
    assert len(ledger.entries()) == 4


def test_any_edit_by_hand_is_noticed_and_the_index_is_disposable(workspace, ledger):
    path = file_of(workspace, ledger.capture("Say hello.").id)
    for settle in (0, 0.1):
        time.sleep(settle)
        old = re.search("Say (.....)", ledger.context("default").text)[1]
        before = path.stat()
        path.write_text(path.read_text().replace(f"Say {old}", f"Say {old[::-1]}"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert f"Say {old[::-1]}" in Workspace(workspace.path).ledger.context("default").text
    block = ledger.context("default")
    [index] = workspace.path.glob("cache/*.sqlite")
    index.write_text("not a database, though long enough to be read as one" * 50)
    assert ledger.context("default") == block
    shutil.rmtree(index.parent)
    assert ledger.context("default") == block
    path.unlink()
    assert ledger.context("default").text == ""


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("'", "").encode(),
        lambda text: re.sub(r"created: '(.*)T(.*)Z'", r"created: \1 \2+00:00", text).encode(),
        lambda text: text.replace("prompt_patch", "Prompt Patch").replace("expert", "EXPERT").encode(),
    ],
    ids=["bom", "utf-16 crlf", "unquoted", "offset", "letter case"],
)
def test_files_as_people_save_them_just_work(workspace, ledger, save):
    [entry] = codified(ledger, "Café 政策", depth="expert", fields={"expected_result": "Fine"})
    path = file_of(workspace, entry.id)
    path.write_bytes(save(path.read_text("utf-8") + "ticket: {owner: ops}\n"))
    assert ledger.entries() == [entry]
    assert [problem for problem in ledger.validate() if entry.id in problem.path] == []
    ledger.resolve(entry.id, "Done")
    saved = load(file_of(workspace, entry.id))
    assert (saved["ticket"], type(saved["created"]), type(saved["changelog"][0]["date"])) == (
        {"owner": "ops"},
        str,
        str,
    )


def test_a_move_makes_a_small_diff(workspace, ledger):
    [entry] = codified(ledger)
    before = file_of(workspace, entry.id).read_text().splitlines()
    ledger.resolve(entry.id, "Done")
    assert set(before) - set(file_of(workspace, entry.id).read_text().splitlines()) == {
        "state: codified",
        "resolution: null",
    }


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 10))


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"", 1, "empty"),
        (b"id: x\nraw_correction: 'cut", 2, "end of stream"),
        (b"id: x\nstate: cod", 1, "classification"),
        (b"- a\n- b", 1, "mapping"),
        (b"id: x\nstate: \xff", 2, "UTF-8"),
        (b"id: x\nid: y", 2, "twice"),
        (b"id: x\n\nb: \x01", 3, "control|unacceptable"),
        (b"a: !!python/object/apply:os.getcwd []", 1, "constructor"),
        (b"a: " + b"[" * 100_000, 1, "nest"),
        (b"a: !!bool maybe", 1, "maybe"),
        (b"a: &a [*a]", 1, "aliases"),
        (BOMB.encode(), 6, "aliases"),
        (b"#" * 1_000_001, 1, "1,000,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named_kept_and_stops_nothing(workspace, ledger, caplog, content, line, cause):
    pattern = pattern_of(ledger)
    path = file_of(workspace, pattern.members[0])
    path.write_bytes(content)
    assert (ledger.detect(), len(ledger.entries()), len(ledger.context("default").ids)) == ([pattern], 2, 3)
    assert path.name in caplog.text
    errors = [p for p in ledger.validate() if p.severity == "error" and re.search(cause, p.message)]
    assert {(p.path, p.line) for p in errors} == {(f"ledger/codified/{path.name}", line)}
    with pytest.raises(StorageError, match=f"{path.name}, line {line}"):
        ledger.resolve(path.stem, "Done")
    assert path.read_bytes() == content


def test_a_damaged_pattern_or_config_is_not_overwritten(workspace, ledger):
    paths = [file_of(workspace, pattern_of(ledger).id), workspace.path / "config.yaml"]
    paths[0].write_text("never: [unclosed")
    assert ledger.detect() == []
    paths[1].write_text("never: [unclosed")
    assert len(ledger.context("default").ids) == 3
    assert [path.read_text() for path in paths] == ["never: [unclosed"] * 2
    assert len([problem for problem in ledger.validate() if problem.severity == "error"]) == 2


def test_validation_points_at_the_line(workspace, ledger):
    path = file_of(workspace, codified(ledger)[0].id)
    edit(path, domain_depth="guru", id="other")
    lines = path.read_text().splitlines()
    found = {(p.severity, lines[p.line - 1]) for p in ledger.validate() if p.path.endswith(path.name)}
    assert found == {("warning", "domain_depth: guru"), ("error", "id: other")}


@pytest.mark.parametrize("domain", ["../../out", "/tmp/x", "日本語", "a\\b"])
def test_a_domain_is_never_a_path(tmp_path, domain):
    ledger = Workspace.init(tmp_path / "a/b/.judgment", [domain]).ledger
    pattern = pattern_of(ledger, "../../cause", domain=domain)
    assert ledger.recommend(pattern.id).domain == domain
    assert all((tmp_path / "a/b/.judgment") in path.parents for path in tmp_path.rglob("*") if path.is_file())


def test_files_that_follow_ivds_templates_are_read(workspace, ledger):
    (workspace.path / "ledger/paired/p.yaml").write_text(
        "entry_type: comparison_pair\ndomain: default\nagent_class: coder\ninjection_status: Refuted\n"
        "diagnostic_hypotheses: [{hypothesis: Heat helps}]\nchangelog: [{timestamp: 2026-01-01}]"
    )
    (workspace.path / "patterns/q.yaml").write_text(
        "domain: default\ndiagnosed_cause: By hand\nstatus: open\n"
        "half_life_days: null\nmembers: [{entry_id: a, weight: 1}]"
    )
    ledger.capture("Anything.")
    assert (ledger.detect()[0].members, ledger.context("default", "coder").ids[::2]) == (["a"], ["q", "p"])


def assert_ivd_can_read(root):
    """The rules of its format that it crashes or loses data on."""
    for path in (*root.glob("ledger/*/*.yaml"), *root.glob("patterns/*.yaml"), *root.glob("recommendations/*.yaml")):
        data = load(path)
        json.dumps(data)  # No date objects.
        assert data["id"] == path.stem
        datetime.strptime(data["created"], "%Y-%m-%dT%H:%M:%SZ")
        if path.parent.name == "patterns":
            assert [type(data[key]) for key in ("member_count", "weighted_confidence", "half_life_days")] == [
                int,
                float,
                int,
            ]
            keys = "id domain diagnosed_cause recommended_fix fix_action_type member_count weighted_confidence"
            hashed = {key: data[key] for key in f"{keys} depth_distribution freshness engine_version".split()}
            assert data["detection_hash"] == digest(hashed | {"members": sorted(data["members"])})


def test_what_we_write_keeps_to_ivds_format(workspace, ledger):
    pattern = pattern_of(ledger, "The policy is old.")
    ledger.recommend(pattern.id)
    assert pattern.id == "default__the-policy-is-old"
    assert_ivd_can_read(workspace.path)


def test_an_ivd_folder_opens_whole_and_differs_only_where_it_should(tmp_path):
    [expected] = shared_rows("cases/ivd-project/expected.json")
    root = shutil.copytree(
        SHARED / "cases/ivd-project/.judgment", tmp_path / ".judgment", copy_function=shutil.copyfile
    )
    for folder in (root, *root.rglob("*")):
        folder.chmod(0o755)
    assert_ivd_can_read(root)
    ledger = Workspace(root, lambda: datetime.fromisoformat(expected["now"])).ledger
    entries = {path: path.read_bytes() for path in root.glob("ledger/*/*")}
    as_opened = [(p.weighted_confidence, p.freshness) for p in ledger.patterns()]
    assert (len(ledger.entries()), as_opened) == (17, [(0.6, "aging"), (0.46, "fresh"), (0.42, "stale")])
    assert [(p.weighted_confidence, p.freshness) for p in ledger.detect()] == as_opened
    for theirs in expected["patterns"]:
        ours = load(root / f"patterns/{theirs['id']}.yaml")
        assert {key for key in theirs if ours[key] != theirs[key]} <= {
            "weighted_confidence",
            "freshness",
            "detection_hash",
            "tool_origin",
        }
        assert (
            ours["tool_origin"]["originated_from_tool_counts"] == theirs["tool_origin"]["originated_from_tool_counts"]
        )
    assert entries == {path: path.read_bytes() for path in root.glob("ledger/*/*")}
    assert [problem for problem in ledger.validate() if problem.severity == "error"] == []
    text = ledger.context("support-replies").text + ledger.context("sql-reports").text
    theirs = expected["inject"][0]["result"]["context"]
    assert all(
        f"<{layer}>{item['hypothesis']}" in text for layer in ("ruled_out", "what_works") for item in theirs[layer]
    )
    assert "did not hold: Edited the pasted window by hand" in text
    assert_ivd_can_read(root)


def test_what_a_person_typed_is_written_back_as_it_was(workspace, ledger):
    typed = "at: 12:30\nzip: 01234\nrelease: 1.10\ncountry: NO\n"
    path = file_of(workspace, pattern_of(ledger).id)
    path.write_text(path.read_text().replace("never: []", "never:\n- Refunds: no cash") + typed)
    codified(ledger)
    assert ledger.detect()[0].never == ["Refunds: no cash"]
    assert (typed in path.read_text(), "- Refunds: no cash" in path.read_text()) == (True, True)
    edit(path, status="archived")
    assert ledger.detect()[0].status == "archived"
