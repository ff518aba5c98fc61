"""The demo's scratch project, the agent's tools, and the script that stands in for a model."""

from pathlib import Path

from langchain_core.tools import BaseTool, tool

from judgment_graph.testing import ScriptedModel, tool_call

GOAL = "Fix split_bill in bills.py so that the tests in test_bills.py pass."
HINT = "Stop rounding. Use divmod, and give the spare cents to the first people."

_TESTS = """\
import unittest

from bills import split_bill


class SplitBill(unittest.TestCase):
    def test_even_split(self):
        self.assertEqual(split_bill(900, 3), [300, 300, 300])

    def test_no_cent_is_lost(self):
        self.assertEqual(split_bill(1000, 3), [334, 333, 333])
"""
_SOURCE = "def split_bill(cents, people):\n    {}\n"
_FIX = "share, spare = divmod(cents, people)\n    return [share + (n < spare) for n in range(people)]"


def create_project(folder: Path) -> None:
    (folder / "bills.py").write_text(_SOURCE.format("return [cents / people] * people"), "utf-8")
    (folder / "test_bills.py").write_text(_TESTS, "utf-8")


def file_tools(folder: Path) -> list[BaseTool]:
    files = {name: folder / name for name in ("bills.py", "test_bills.py")}
    unknown = f"Error: the files are {' and '.join(files)}."

    @tool
    def read_file(name: str) -> str:
        """Read bills.py or test_bills.py."""
        return files[name].read_text("utf-8") if name in files else unknown

    @tool
    def write_file(name: str, text: str) -> str:
        """Replace all the text of a file."""
        return f"Wrote {files[name].write_text(text, 'utf-8')} characters." if name in files else unknown

    return [read_file, write_file]


def _edit(body: str, claim: str) -> list[object]:
    return [tool_call("write_file", name="bills.py", text=_SOURCE.format(body)), claim]


def scripted_agent(*, after_answer: bool) -> ScriptedModel:
    if after_answer:
        return ScriptedModel(_edit(_FIX, "The spare cents now go to the first people."))
    return ScriptedModel(
        [
            *_edit("return [cents // people] * people", "Done! All tests pass."),
            *_edit("return [round(cents / people)] * people", "Fixed the rounding. It works now."),
            *_edit("return [int(cents / people)] * people", "Really done this time."),
        ]
    )


def scripted_judge() -> ScriptedModel:
    return ScriptedModel([{"status": "met", "reason": "The tests pass, and the fix is not special to their figures."}])
