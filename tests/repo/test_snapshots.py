"""Snapshots with real git: the true diff however the repository is set up, and restores that lose nothing."""

import os
import shutil
import uuid
from pathlib import Path

import pytest

from judgment_graph.nodes.repo import checked_repo
from judgment_graph.repo.objects import MAX_FILE_BYTES, NO_CHANGE
from tests.projects import contents, git, repository, write


def begin(folder):
    return checked_repo(folder).begin(uuid.uuid4().hex[:12], None, [])


def diff(snapshots):
    return snapshots.diff(snapshots.take())


def files(folder):
    return {name: data for name, data in contents(folder).items() if ".git" not in Path(name).parts}


@pytest.fixture
def folder(tmp_path):
    return repository(tmp_path / "project", {"a.txt": "old\n", "lib/b.txt": "old\n", ".gitignore": ".env\nbuild/\n"})


def submodule(folder):
    git(folder, "submodule", "add", "-q", repository(folder.parent / "other", {"c.txt": "old\n"}), "sub")
    return "sub/c.txt"


def nested(folder):
    repository(folder / "inner", {"x.txt": ""}), repository(folder / "inner/deeper", {"c.txt": "old\n"})
    return "inner/deeper/c.txt"


def safecrlf(folder):
    git(folder, "config", "core.autocrlf", "true"), git(folder, "config", "core.safecrlf", "true")


def missing_filter(folder):
    write(folder, {".gitattributes": "*.txt filter=lfs -diff"})
    git(folder, "config", "filter.lfs.clean", "no-such-program"), git(folder, "config", "filter.lfs.required", "true")


def sparse(folder):
    git(folder, "sparse-checkout", "set", "elsewhere")
    return "lib/new.txt"


def forced(folder):
    write(folder, {"build/kept.txt": "old\n"}), git(folder, "add", "-f", "build/kept.txt")
    return "build/kept.txt"


def skip_worktree(folder):
    git(folder, "update-index", "--skip-worktree", "a.txt")


def assume_unchanged(folder):
    git(folder, "update-index", "--assume-unchanged", "a.txt")


@pytest.mark.parametrize(
    "set_up", [submodule, nested, safecrlf, missing_filter, sparse, forced, skip_worktree, assume_unchanged]
)
def test_the_diff_is_true_and_the_start_comes_back_however_git_is_set_up(folder, set_up):
    name, before = set_up(folder) or "a.txt", files(folder)
    snapshots = begin(folder)
    assert diff(snapshots).summary == NO_CHANGE
    write(folder, {name: "NEW\n"})
    assert (f"+++ b/{name}" in diff(snapshots).patches, "+NEW" in diff(snapshots).patches) == (True, True)
    snapshots.restore(snapshots.read().start)
    assert files(folder) == before


@pytest.mark.parametrize("rules", [".git/info/exclude", ".gitignore", "lib/.gitignore"])
def test_a_rule_that_the_agent_adds_does_not_make_it_look_idle(folder, rules):
    snapshots = begin(folder)
    write(folder, {rules: "*\n", "lib/new.txt": "NEW\n"})
    assert ("+NEW" if "info" in rules else rules) in diff(snapshots).patches


def test_a_repository_that_the_agent_makes_is_looked_into(folder):
    snapshots = begin(folder)
    repository(folder / "new", {"c.txt": "NEW\n"})
    assert "+NEW" in diff(snapshots).patches


def test_what_was_ignored_at_the_start_is_never_shown_or_removed(folder):
    private = {".env": "SECRET", "build/out": "SECRET", "mine": "SECRET", ".judgment/x": "SECRET"}
    snapshots = begin(write(folder, private | {".git/info/exclude": "mine"}))
    write(folder, {".gitignore": None, ".git/info/exclude": None} | dict.fromkeys(private, "SECRET 2"))
    assert "SECRET" not in diff(snapshots).patches
    snapshots.restore(snapshots.read().start)
    assert [(folder / name).read_text() for name in private] == ["SECRET 2"] * 4


def test_nothing_is_written_to_the_users_repository_no_hook_runs_and_their_gc_takes_nothing(folder, monkeypatch):
    hook = f"#!/bin/sh\ntouch {folder}/../ran\n"
    write(folder, {"hook.sh": hook, "new.txt": "untracked\n"})
    for name in ("post-index-change", "post-checkout", "reference-transaction"):
        shutil.copy(folder / "hook.sh", folder / ".git/hooks" / name)
    git(folder, "config", "core.fsmonitor", str(folder / "hook.sh"))
    with monkeypatch.context() as inside_a_hook:
        inside_a_hook.setenv("GIT_DIR", str(folder / ".git")), inside_a_hook.setenv("GIT_INDEX_FILE", ".git/index")
        theirs, before, snapshots = contents(folder / ".git"), files(folder), begin(folder)
        write(folder, {"a.txt": None, "new.txt": "changed"})
        snapshots.restore(snapshots.read().start)
    assert (contents(folder / ".git"), files(folder), (folder.parent / "ran").exists()) == (theirs, before, False)
    write(folder, dict.fromkeys((".git", "lib", "a.txt")))
    snapshots.restore(snapshots.read().start)
    assert files(folder) == before


ODD = ["a b", "-rf", "new\nline", "größe", "[x]*", ":(top)", os.fsdecode(b"caf\xe9"), "CON", "a\\b"]


def test_a_restore_is_exact_and_can_be_undone(folder):
    write(folder, dict.fromkeys(ODD, b"\r\n\0") | {"run.sh": "x", "link": Path("a.txt"), "secret": "x", "swap": "x"})
    (folder / "secret").chmod(0o600)
    start, snapshots, outside = files(folder), begin(folder), write(folder.parent / "outside", {"b.txt": "theirs"})
    write(folder, dict.fromkeys([*ODD, "link", "swap", "run.sh"]) | {"secret": "y", "lib": outside})
    write(folder, {"swap/deep/c": "x", "link": "a file", "made/d": "x"})
    wrecked, done = files(folder), snapshots.restore(snapshots.read().start)
    assert (files(folder), done.left, (outside / "b.txt").read_text()) == (start, [], "theirs")
    assert ((folder / "link").is_symlink(), (folder / "made").exists()) == (True, False)
    assert ((folder / "secret").stat().st_mode & 0o777, os.access(folder / "run.sh", os.X_OK)) == (0o600, True)
    snapshots.restore(snapshots.read().saved[-1])
    assert (files(folder), (folder / "lib").readlink()) == (wrecked, outside)


def test_an_ignored_file_in_the_way_is_saved_and_a_folder_with_one_is_left(folder):
    snapshots = begin(folder)
    write(folder, {"a.txt": None, "lib/b.txt": None, ".gitignore": "a.txt\n*.log"})
    snapshots.take()
    write(folder, {"a.txt": "IGNORED", "lib/b.txt/x.log": "IGNORED"})
    assert snapshots.restore(snapshots.read().start).left == ["lib/b.txt"]
    assert ((folder / "a.txt").read_text(), (folder / "lib/b.txt/x.log").exists()) == ("old\n", True)
    snapshots.restore(snapshots.read().saved[-1])
    assert (folder / "a.txt").read_text() == "IGNORED"


def test_a_large_file_is_named_and_skipped(folder):
    snapshots = begin(write(folder, {"idle.bin": b"0" * (MAX_FILE_BYTES + 1)}))
    write(folder, {"big.bin": b"1" * (MAX_FILE_BYTES + 1), "a.txt": "NEW\n"})
    found = diff(snapshots)
    assert ("'big.bin' changed" in found.patches, "idle" in found.patches, found.is_whole) == (True, False, False)
    assert (snapshots.restore(snapshots.read().start).left, (folder / "big.bin").exists()) == (["big.bin"], True)
    assert sum(map(len, contents(snapshots.objects.folder).values())) < 20_000


def test_a_file_that_this_process_writes_is_not_the_work(folder):
    with (folder / "threads.sqlite").open("w") as ours:
        snapshots = begin(folder)
        ours.write("checkpoints"), ours.flush(), write(folder, {"threads.sqlite-wal": "more"})
        assert snapshots.restore(snapshots.read().start).changed == []


def test_a_subfolder_has_only_its_own_files_and_goals_share_the_store(folder):
    whole, part = begin(folder), begin(folder / "lib")
    write(folder, {"a.txt": "ABOVE\n", "lib/c.txt": "HERE\n", "lib/.env": "SECRET"})
    assert [[text in diff(s).patches for text in ("ABOVE", "HERE", "SECRET")] for s in (whole, part, whole)] == [
        [True, True, False],
        [False, True, False],
        [True, True, False],
    ]
    assert part.restore(part.read().start).changed == ["lib/c.txt"]


def test_a_snapshot_that_was_cut_off_harms_no_later_one(folder):
    snapshots = begin(folder)
    write(snapshots.objects.folder, {"index": "torn", "index.lock": "", "index-tree": None})
    write(folder, {"a.txt": "NEW\n"})
    assert "+NEW" in diff(snapshots).patches
