"""A person sees what an approval will write, or is told what is hidden. The agent is a rule."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Workspace, learning_graph, resume_answered
from tests.commands import judgment
from tests.lessons import edit as edit_by_hand
from tests.lessons import everything_in, file_of, pattern_of
from tests.refinery import PROMPT, Shop, edit
from tests.review import serving
from tests.ways import thread

LINK = "For a REFUND, open https://shop.example/?token=abcdefgh&next=x.example first."
SHOWN = LINK.replace("abcdefgh", "[REDACTED]")
HIDDEN, AS_IT_STANDS = "redacted what looks like a secret in 1 added line", "[REDACTED] will be written as it stands"


def views(workspace):
    """The one waiting question, wherever a person can read it."""
    [request] = workspace.inbox.pending()
    with serving(workspace) as client:
        return [client.read(f"/questions/{request.id}"), judgment("inbox", request.id, "--workspace", workspace.path)]


@pytest.mark.parametrize(
    ("after", "shown", "notes"),
    [
        ("List each REFUND with page_token=next_cursor.", "with page_token=next_cursor.", []),
        (LINK, SHOWN, [HIDDEN]),
        ("REFUND ticket ACME-4711.", "REFUND ticket [ticket].", [HIDDEN]),
        (SHOWN, SHOWN, [AS_IT_STANDS]),
        ("REFUND \u202eall\U000e0041 \x1b[8mnow", "REFUND <U+202E>all<U+E0041> <U+001B>[8mnow", []),
    ],
)
def test_the_diff_is_what_is_written_or_says_what_it_hides(workspace, tmp_path, after, shown, notes):
    workspace = Workspace(workspace.path, redactor=lambda text: text.replace("ACME-4711", "[ticket]"))
    (shop := Shop(workspace, tmp_path)).gate(edit(after))
    for view in views(workspace):
        assert (shown in view, [note for note in (HIDDEN, AS_IT_STANDS) if note in view]) == (True, notes)
    shop.answer("approve")
    assert shop.texts[0] == f"{PROMPT}\n{after}\n"


def test_the_command_that_the_note_names_shows_the_whole_diff(workspace, tmp_path):
    run = Shop(workspace, tmp_path).gate(edit(LINK))
    assert f"judgment refine show {run['id']}" in views(workspace)[0]
    said = judgment("refine", "show", run["id"], "--workspace", workspace.path)
    assert (LINK in said, HIDDEN in said, b"abcdefgh" in everything_in(workspace.path / "inbox")) == (
        True,
        False,
        False,
    )


def test_rewording_a_redacted_edit_keeps_each_secret_in_its_place(mode, workspace, tmp_path):
    other = "REFUND with password: hunter22 only."
    (shop := Shop(workspace, tmp_path, mode)).gate(edit(LINK), edit(other, "tools.md"))
    with serving(workspace) as client:
        client.answer(shop.question, "edit", after_0=SHOWN.replace("first", "at once"))
    assert shop.resume_answered() == ["awaiting_approval"]
    shop.answer("approve")
    assert shop.texts == [f"{PROMPT}\n{LINK.replace('first', 'at once')}\n", f"{PROMPT}\n{other}\n"]


def test_a_fix_from_a_pattern_written_by_hand_is_applied_as_it_was_shown(workspace, tmp_path):
    (prompt := tmp_path / "prompt.md").write_text("Be kind.\n")
    pattern = pattern_of(workspace.ledger)
    for member in pattern.members:
        path = file_of(workspace, member)
        path.write_text(path.read_text().replace("Look the policy up.", LINK))
    edit_by_hand(file_of(workspace, pattern.id), recommended_fix=LINK)
    learn = learning_graph(workspace, root=tmp_path, files=["prompt.md"], checkpointer=InMemorySaver())
    learn.invoke({}, thread("learn"), durability="sync")
    assert all(f"+{SHOWN}" in view and AS_IT_STANDS in view for view in views(workspace))
    workspace.inbox.answer(workspace.inbox.pending()[0].id, "approve")
    resume_answered(learn, workspace)
    assert prompt.read_text() == f"Be kind.\n\n{SHOWN}\n"
