"""Exit codes and `--json` keys of the commands for the ledger, and of those that move a workspace."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from judgment_graph import Workspace
from tests.compat import scenes
from tests.compat.cli import Terminal

CAUSE, NEAR = "The agent answers from memory", "The agent answers from its memory"


def _entries(judgment):
    line = "capture 'There is no fee.' --source audience --depth expert --agent coder --tool search"
    ids = [judgment(line, "capture" if n == 0 else None)["id"] for n in range(4)]
    judgment("capture Text -d unknown", "capture, no such domain")
    judgment("status", "status")
    judgment(f"codify {ids[0]}", "codify, for the prompt")
    for id, cause in zip(ids, (CAUSE, CAUSE, CAUSE, NEAR), strict=True):
        judgment(f"codify {id} --expected Policy --cause '{cause}' --fix 'Look it up.'", cause == NEAR and "codify")
    judgment("codify unknown", "codify, no such entry")
    pair = judgment("pair a b --difference Length --hypothesis Shorter --rival Chance", "pair")["id"]
    judgment(f"disprove {pair}", "disprove")
    judgment("entries", "entries")
    judgment("similar 'answers from memory'", "similar")
    judgment("merge", "merge, for suggestions")
    merge = judgment(f"merge '{CAUSE}' '{NEAR}'", "merge")["id"]
    judgment(f"merge --undo {merge}", "merge --undo")
    judgment(f"resolve {ids[3]} Fixed --held --fix 'A new prompt.'", "resolve")
    judgment(f"forget {pair}", "forget")
    past = Workspace(clock=lambda: datetime.now(UTC) - timedelta(days=100)).ledger
    past.resolve(past.codify(past.capture("Old.").id, **scenes.FIVE_FIELDS | {"diagnosed_cause": "Age"}).id, "Fixed.")
    judgment("archive", "archive")


def _fixes(judgment):
    Path("prompt.md").write_text(scenes.PROMPT)
    pattern = judgment("detect", "detect")[0]["id"]
    judgment("patterns", "patterns")
    judgment("context Refunds --agent coder", "context")
    fix = judgment(f"recommend {pattern} --file prompt.md", "recommend")["id"]
    judgment("recommendations", "recommendations")
    judgment(f"recommendations {fix}", "recommendations ID")
    judgment(f"reject {fix} -m No.", "reject")
    judgment(f"approve {fix}", "approve, already decided")
    fix = judgment(f"recommend {pattern} --file prompt.md --fix 'Ask first.'")["id"]
    fix = judgment(f"redraft {fix} --fix 'Check first.' --file prompt.md", "redraft")["id"]
    judgment(f"apply {fix} --file prompt.md", "apply, not approved")
    judgment(f"approve {fix} -m Yes.", "approve")
    judgment(f"apply {fix} --file prompt.md", "apply")


def facts(model):
    judgment = Terminal()
    judgment("init")
    _entries(judgment)
    _fixes(judgment)
    judgment("export ../copy", "export")
    judgment("export ../copy --workspace nowhere", "export, no workspace")
    judgment("import ../copy --workspace ../second", "import")
    judgment("validate", "validate")
    judgment("validate --strict", "validate --strict")
    Path(".judgment/ledger/raw/damaged.yaml").write_text("a: [")
    judgment("validate", "validate, with an error")
    return judgment.facts
