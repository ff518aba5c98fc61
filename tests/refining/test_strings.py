"""A prompt that is one string in a YAML, JSON or Python file."""

import ast
import json
import random

import pytest
import yaml

from judgment_graph import refinement_graph
from judgment_graph.storage import strings
from judgment_graph.storage.changes import swap
from judgment_graph.storage.edits import Editable
from judgment_graph.testing import ScriptedModel
from tests.lessons import pattern_of
from tests.projects import write
from tests.refinery import FINDINGS, Shop, edit

TEXT = "Be polite to everyone who writes to the shop, and keep it short. " * 5 + "Café."
FILES = {
    "agent.yaml#agent.prompt": f"# Ours\nmax_refund: 100  # euros\nagent:\n  prompt: |  # why\n    {TEXT}\n\nz: 1.50\n",
    "agent.yml#0.text": f"- text: '{TEXT}'  # first\n- text: other\n",
    "agent.yaml#a.b": f"a.b: >-\n  {TEXT}\nmax_refund: 100\n",
    "agent.json#system": f'{{\n    "max_refund":100,\n    "system" : "{TEXT}", "z": 1.50\n}}',
    "提示.json#messages.0.内容": json.dumps({"messages": [{"内容": TEXT}]}),
    "prompts.py#SYSTEM": f'raise SystemExit("é")\nSYSTEM: str = """{TEXT}"""  # ours\nMAX_REFUND = 100\n',
    "parts.py#SYSTEM": f"SYSTEM = (\n    \"{TEXT[:40]}\"  # tone\n    r'{TEXT[40:]}'\n)\n",
}
SAVED = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}
TEMPLATES = [
    (".yaml", "k", "a: 1\nk: old  # note\nz: [2]\n"),
    (".yaml", "k", "a: 1\nk: |+\n  old\n\nz: [2]\n"),
    (".yaml", "a.0.k", "a:\n  - k: >\n      old\n      text\n    z: 2\n"),
    (".yaml", "k", "{k: old, z: 2}"),
    (".yaml", "k", 'k: !!str "old\n  text"'),
    (".json", "a.k", '{"k": "no", "a": {"k": "old", "z": [2]}}'),
    (".py", "K", "K = 'old'; Z = 2\n"),
    (".py", "K", 'K = r"""old\ntext"""\nZ = 2\n'),
    (".py", "K", 'K = ("old "  # note\n     "text")\nZ = 2\n'),
]
PIECES = [
    "\n",
    "\r",
    " ",
    "\t",
    "'",
    '"',
    '"""',
    "\\",
    "#",
    ": ",
    "- ",
    "{x}",
    "ü",
    "語",
    "😀",
    "\x85",
    "no",
    "1",
    "\0",
]


def parsed(text, suffix):
    if suffix == ".py":
        return {node.targets[0].id: ast.literal_eval(node.value) for node in ast.parse(text).body}
    return json.loads(text) if suffix == ".json" else yaml.safe_load(text)


@pytest.mark.parametrize(("suffix", "key", "text"), TEMPLATES)
def test_any_text_can_be_put_there_and_nothing_else_changes(suffix, key, text):
    dice, old = random.Random(text), strings.find(text, suffix, key)
    for _ in range(150):
        value = "".join(dice.choices(PIECES, k=dice.randrange(8)))
        new = strings.replaced(text, suffix, key, value, newline="\n", encoding="utf-8")
        place = expected = parsed(text, suffix)
        *path, last = (int(step) if step.isdigit() else step for step in key.split("."))
        for step in path:
            place = place[step]
        place[last] = value
        assert parsed(new, suffix) == expected
        assert new.startswith(text[: old.start])
        assert new.endswith(text[old.end :])


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_the_proposer_and_the_replay_get_the_string_and_a_rollback_restores_every_byte(
    workspace, tmp_path, name, saved
):
    path = write(tmp_path, {name.partition("#")[0]: SAVED[saved](FILES[name])}) / name.partition("#")[0]
    before, model = path.read_bytes(), ScriptedModel([{"edits": [edit("Café REFUND.", name, before="Café.")]}])
    made = Shop(workspace, tmp_path, files=[name], proposers=[model], graph_mode="auto_apply")
    run = made.send({"findings": FINDINGS})
    assert {text.strip() for files, _ in made.replayed for text in files.values()} == {TEXT, TEXT[:-1] + " REFUND."}
    assert ({*made.replayed[0][0]}, name in model.calls[0][0].text) == ({name}, True)
    assert ("100" in model.calls[0][0].text, run["status"]) == (False, "applied")
    assert path.read_bytes().replace(b" REFUND", b"").split() == before.split()
    workspace.refinements.rollback(run["id"])
    assert path.read_bytes() == before


def test_an_edit_cannot_reach_the_rest_of_the_file(workspace, tmp_path):
    name = "agent.yaml#agent.prompt"
    path = write(tmp_path, {"agent.yaml": FILES[name]}) / "agent.yaml"
    made = Shop(workspace, tmp_path, files=[name], graph_mode="auto_apply")
    for outside in (edit("9000", name, before="100"), edit("9000", "agent.yaml", before="100")):
        with pytest.raises(ValueError, match="no edit to gate"):
            made.gate(outside)
    assert made.gate(edit("REFUND\nmax_refund: 9000", name))["status"] == "applied"
    assert yaml.safe_load(path.read_text()) == {
        "max_refund": 100,
        "agent": {"prompt": f"{TEXT}\n\nREFUND\nmax_refund: 9000\n"},
        "z": 1.5,
    }


def test_two_strings_of_one_file_and_a_change_to_the_rest_while_a_person_decides(workspace, tmp_path):
    path = write(tmp_path, {"a.json": json.dumps({"one": TEXT, "limit": 1, "two": TEXT})}) / "a.json"
    made = Shop(workspace, tmp_path, files=["*.json#one", "a.json#two"])
    made.gate(edit("REFUND", "a.json#one"), edit("Too.", "a.json#two"))
    path.write_text(path.read_text().replace('"limit": 1', '"limit": 2'))
    run = made.answer("approve")
    assert json.loads(path.read_text()) == {"one": f"{TEXT}\n\nREFUND\n", "limit": 2, "two": f"{TEXT}\n\nToo.\n"}
    workspace.refinements.rollback(run["id"])
    assert json.loads(path.read_text()) == {"one": TEXT, "limit": 2, "two": TEXT}


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.yaml#k", "j: text", "no such key"),
        ("a.yaml#k", "k: 100", "not a string"),
        ("a.yaml#k", "k: &shared text\nj: *shared", "alias"),
        ("a.yaml#k", "k: [", "does not parse"),
        ("a.json#k", '{"k": ["text"]}', "not a string"),
        ("a.py#K", 'K = f"{1}"', "plain string"),
        ("a.py#K", 'K = "a"\nK += "b"', "assigned once"),
        ("a.py#K", 'def f():\n    K = "a"', "no such constant"),
    ],
)
def test_what_is_not_one_string_is_refused_by_name(workspace, tmp_path, name, text, said):
    write(tmp_path, {name.partition("#")[0]: text})
    options = {"root": tmp_path, "files": [name], "mode": "propose", "cases": [{"id": 1}], "replay": lambda *_: True}
    with pytest.raises(ValueError, match=said) as caught:
        refinement_graph("shop", workspace=workspace, **options).invoke(
            {"findings": FINDINGS, "candidate": {"edits": [edit(file=name)]}}
        )
    assert name in str(caught.value)


@pytest.mark.parametrize("name", FILES)
def test_a_ledgers_fix_goes_into_the_string(ledger, tmp_path, name):
    file, _, key = name.partition("#")
    path, where = write(tmp_path, {file: FILES[name]}) / file, {"root": tmp_path, "files": [name]}
    fix = ledger.recommend(pattern_of(ledger).id, **where)
    ledger.approve(fix.id, by="ops")
    assert (fix.file, ledger.apply(fix.id, **where).state) == (name, "applied")
    assert strings.find(path.read_text(), path.suffix, key).value.split() == f"{TEXT} Look the policy up.".split()


@pytest.mark.parametrize("value", ["One. \nTwo.\n", "One.\n\tTwo."])
def test_a_yaml_block_stays_a_block_with_a_tab_or_a_trailing_space(value):
    text = strings.replaced("k: |\n  Old.\nz: 1\n", ".yaml", "k", value, newline="\n", encoding="utf-8")
    assert (text.startswith("k: |"), yaml.safe_load(text)) == (True, {"k": value, "z": 1})


def test_going_back_restores_mixed_line_ends():
    old, how = 'A = 1\r\nK = """a\r\nb\nc"""\nZ = 2\n', {"newline": "\n", "encoding": "utf-8"}
    found = strings.find(old, ".py", "K")
    edited = strings.replaced(old, ".py", "K", "new", **how)
    assert strings.replaced(edited, ".py", "K", found.value, literal=old[found.start : found.end], **how) == old


@pytest.mark.parametrize(("encoding", "word"), [("latin-1", "Grüße"), ("shift_jis", "敬語"), ("ascii", "Grüße 敬語")])
def test_a_python_file_is_written_in_the_encoding_that_it_declares(tmp_path, encoding, word):
    (path := tmp_path / "prompts.py").write_text(f'# coding: {encoding}\nSYSTEM = "Be brief."\n')
    swap(Editable(tmp_path, [name := "prompts.py#SYSTEM"], None), {name: ["Be brief.", word]})
    assert ast.parse(path.read_bytes()).body[0].value.value == word


def test_a_key_that_yaml_merges_in_is_shared_and_one_that_overrides_it_is_not():
    text = "base: &b {system: Hi., tone: kind}\nloop: &l {<<: *l}\nagent:\n  <<: [*l, *b]\n  tone: curt\n"
    assert strings.find(text, ".yaml", "agent.tone").value == "curt"
    with pytest.raises(ValueError, match="an alias shares it"):
        strings.find(text, ".yaml", "agent.system")
