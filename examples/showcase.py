"""From a baseline, through three corrections, to a pattern: what the agent is told before and after.

    python showcase.py [provider:model]

It writes the two prompts and their diff to showcase/. Given a model, it writes both replies too.
The corrections are made up.
"""

import difflib
import sys
import tempfile
from pathlib import Path

from langchain.chat_models import init_chat_model

from judgment_graph import Workspace

PROMPT = "You answer a shop's customers in one or two sentences. Refunds are possible for 14 days."
QUESTION = "I bought a kettle 20 days ago. Can I still get a refund?"
CORRECTIONS = [
    "We told a customer 14 days. The refund window has been 30 days since June.",
    "A refund was refused on day 21, although that is inside the 30 days.",
    "The reply quoted the old 14-day window again.",
]

with tempfile.TemporaryDirectory() as folder:
    ledger = Workspace.init(folder, domains=["support"]).ledger
    for correction in CORRECTIONS:
        ledger.codify(
            ledger.capture(correction, domain="support", depth="expert").id,
            expected_result="The customer hears that refunds are possible for 30 days",
            detected_via="user_review",
            diagnosed_cause="The prompt has an outdated refund window",
            proposed_fix="Say that refunds are possible for 30 days.",
            fix_action_type="prompt_patch",
        )
    [pattern] = ledger.detect("support")
    prompts = {"before": PROMPT, "after": f"{PROMPT}\n\n{ledger.context('support', query=QUESTION).text}"}

files = {f"prompt_{when}.txt": text for when, text in prompts.items()}
lines = (text.splitlines() for text in prompts.values())
files["prompt.diff"] = "\n".join(difflib.unified_diff(*lines, "before", "after", lineterm=""))
if len(sys.argv) > 1:
    model = init_chat_model(sys.argv[1], max_tokens=120, temperature=0)
    for when, text in prompts.items():
        files[f"reply_{when}.txt"] = model.invoke([("system", text), ("user", QUESTION)]).text

print(f"Pattern: {pattern.diagnosed_cause} ({pattern.member_count} members, confidence {pattern.weighted_confidence})")
Path("showcase").mkdir(exist_ok=True)
for name, text in files.items():
    Path("showcase", name).write_text(text + "\n", "utf-8")
    print(f"Wrote showcase/{name}")
