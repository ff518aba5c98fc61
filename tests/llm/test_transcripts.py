"""Each format's reader, on small files in the shapes that its program writes."""

import gzip
import json
import zipfile

import pytest
import zstandard
from typer.testing import CliRunner

from benchmarks.recorded import SHARED
from judgment_graph import read_transcripts
from judgment_graph.cli import app
from judgment_graph.judging.evidence_items import of_messages
from judgment_graph.llm.messages import to_messages
from judgment_graph.storage import json_files
from tests.provider import Reply
from tests.ways import shared_rows


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def save(data):
    with open("log", "wb") as file:
        file.write(data if isinstance(data, bytes) else data.encode())
    return "log"


def read(*records):
    return read_transcripts(save(lines(*records)))


def story(conversation):
    """One line for each thing said, call and result. A result names the call that it is matched with."""
    told, calls = [], {}
    for message in conversation["messages"]:
        if message.type == "tool":
            told.append(f"{calls.get(message.tool_call_id)} {message.status}: {message.text}")
        elif message.text:
            told.append(f"{message.additional_kwargs.get('lc_source', message.type)}: {message.text}")
        for call in [*message.tool_calls, *message.invalid_tool_calls] if message.type == "ai" else ():
            calls[call["id"]] = call["name"]
            told.append(f"{call['name']}({call['args']})")
    return told


def stories(*records):
    return [story(conversation) for conversation in read(*records)]


def text(words):
    return {"type": "text", "text": words}


def use(id, name, **input):
    return {"type": "tool_use", "id": id, "name": name, "input": input}


def got(id, content, **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


def claude(uuid, parent, role, content, reply=None, **more):
    message = {"role": role, "content": content, "id": reply}
    return {"type": role, "sessionId": "s", "uuid": uuid, "parentUuid": parent, "message": message, **more}


SESSION = [
    {"type": "summary", "summary": "Linting", "leafUuid": "elsewhere"},
    claude("1", None, "user", "Lint the café", timestamp="2026-03-01T08:00:00Z"),
    claude("2", "1", "assistant", [{"type": "thinking", "thinking": "Hm."}], "m1"),
    claude("3", "2", "assistant", [text("Looking.")], "m1"),
    claude("4", "3", "assistant", [use("a", "Bash")], "m1"),
    claude("5", "4", "assistant", [use("b", "Read")], "m1"),
    claude("6", "5", "user", [got("b", [text("Error: a word in a file")])]),
    claude("7", "4", "user", [got("a", "Exit code 1\nruff: not found", is_error=True)]),
    claude("8", "7", "assistant", [text("No ruff in the café.")], "m2"),
]
SUBAGENT = [
    claude("x", None, "user", "Search", isSidechain=True),
    claude("y", "x", "assistant", [use("c", "Grep")], isSidechain=True),
]


def test_claude_code_joins_a_split_reply_and_reads_a_repeated_record_once():
    [conversation] = read(*SESSION, *SESSION[1:5], claude("9", "8", "assistant", [use("a", "Bash")]))
    assert story(conversation) == [
        "human: Lint the café",
        "ai: Looking.",
        "Bash({})",
        "Read({})",
        "Read success: Error: a word in a file",
        "Bash error: Exit code 1\nruff: not found",
        "ai: No ruff in the café.",
    ]
    assert (conversation["id"], len(conversation["messages"])) == ("s", 5)


def test_claude_code_keeps_the_harness_out_of_the_users_words():
    def queued(mode, prompt):
        return {"type": "attachment", "attachment": {"type": "queued_command", "commandMode": mode, "prompt": prompt}}

    [conversation] = read(
        claude("1", None, "user", "A skill's text", isMeta=True),
        claude("2", "1", "user", "<command-name>/fix</command-name>\n  <command-args>a < b</command-args>"),
        claude("3", "2", "user", "<bash-stdout>42</bash-stdout>"),
        claude("4", "3", "user", [text("<system-reminder>\nx</system-reminder>"), text("<task>Mine</task>")]),
        claude("5", "4", "user", "From a peer", origin={"kind": "peer"}),
        claude("6", None, "user", "All was well.", isCompactSummary=True),
        claude("7", "6", "assistant", [text("API Error: 529")], isApiErrorMessage=True),
        queued("prompt", "Hurry"),
        queued("task-notification", "It ended"),
    )
    assert story(conversation) == [
        "human: /fix a < b",
        "harness: <bash-stdout>42</bash-stdout>",
        "human: <task>Mine</task>",
        "harness: From a peer",
        "summarization: All was well.",
        "harness: API Error: 529",
        "human: Hurry",
        "harness: It ended",
    ]
    shown = [item.tag for item in of_messages(conversation["messages"], "")]
    assert shown == ["user", "other", "user", "other", "agent", "other", "user", "other"]


def test_claude_code_sets_subagents_and_rewound_turns_apart():
    main, rewound, subagent = read(
        *SUBAGENT,
        claude("1", None, "assistant", "Hello."),
        claude("2", "1", "user", "Delete it"),
        claude("3", "2", "assistant", [use("a", "Bash")]),
        claude("4", "1", "user", "Keep it"),
    )
    assert story(main) == ["ai: Hello.", "human: Keep it"]
    assert (story(rewound), rewound["part_of"]) == (["human: Delete it", "Bash({})"], "s")
    assert (story(subagent), subagent["part_of"]) == (["human: Search", "Grep({})"], "s")


def test_claude_codes_stream_tells_of_a_run_that_broke_off():
    def event(parent, *blocks):
        return {"type": "assistant", "session_id": "s", "parent_tool_use_id": parent, "message": {"content": blocks}}

    ended = {"type": "result", "subtype": "error_max_turns", "is_error": True}
    main, subagent = read(event(None, use("a", "Task")), event("a", use("b", "Grep")), ended)
    assert (story(main), main["error"], story(subagent)) == (["Task({})"], "error_max_turns", ["Grep({})"])


def said(role, *texts):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": words} for words in texts]}


def called(id, name="shell", arguments="{}"):
    return {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}


def answered(id, output):
    return {"type": "function_call_output", "call_id": id, "output": output}


def rollout(*payloads, id="r"):
    kinds = {"message", "function_call", "function_call_output", "web_search_call"}
    rest = [{"type": "response_item" if p["type"] in kinds else "event_msg", "payload": p} for p in payloads]
    return [{"type": "session_meta", "payload": {"id": id}}, *rest]


@pytest.mark.parametrize(
    ("output", "told"),
    [
        ('{"output": "no\\n", "metadata": {"exit_code": 3}}', "error: no\nExit code: 3"),
        ("Exit code: 1\nWall time: 2 seconds\nTotal output lines: 9\nOutput:\nno", "error: no\nExit code: 1"),
        ("Chunk ID: f\nWall time: 1 seconds\nProcess exited with code -9\nOutput:\n", "error: Exit code: -9"),
        ("Exit code: 0\nWall time: 0 seconds\nOutput:\nError: quoted", "success: Error: quoted\nExit code: 0"),
        ("apply_patch verification failed: no such line", "error: apply_patch verification failed: no such line"),
        ([{"type": "input_text", "text": "Script failed"}], "error: Script failed"),
        ({"content": "no", "success": False}, "error: no"),
        ("Plan updated", "success: Plan updated"),
    ],
)
def test_codex_outputs_say_whether_they_failed(output, told):
    items = [called("a"), answered("a", output)]
    older = [{"id": "r", "timestamp": "2025-08-01T00:00:00Z", "instructions": None}, {"record_type": "state"}, *items]
    for records in (items, rollout(*items), older, [{"session": {"id": "r"}, "items": items}]):
        assert stories(*records) == [["shell({})", f"shell {told}"]]


def test_a_rollout_reads_its_events_for_what_the_items_do_not_say():
    script = {"type": "CommandExecution", "id": "exec-1", "command": ["tox"], "exit_code": 1, "status": "failed"}
    records = rollout(
        said("developer", "Sandbox rules"),
        said(
            "user", "# AGENTS.md instructions for /x\n\n<INSTRUCTIONS>\nBe brief\n</INSTRUCTIONS>", "<skill>s</skill>"
        ),
        said("user", "<goal>Mine</goal>"),
        {"type": "user_message", "message": "<goal>Mine</goal>"},
        said("user", "<new_notice>Theirs</new_notice>"),
        {"type": "web_search_call", "status": "completed", "action": {"query": "tox"}},
        called("a", "fetch", "{broken"),
        {"type": "mcp_tool_call_end", "call_id": "a", "result": {"Ok": {"isError": True}}},
        answered("a", "nothing"),
        {"type": "item_completed", "item": script},
        {"type": "item_completed", "item": script | {"id": "typed", "source": "user_shell"}},
        {"type": "token_count"},
    )
    assert stories(*records, {"type": "compacted", "payload": {"message": "So far so good."}}) == [
        [
            "human: <goal>Mine</goal>",
            "harness: <new_notice>Theirs</new_notice>",
            "web_search({'query': 'tox'})",
            "fetch({broken)",
            "fetch error: nothing",
            "command_execution({'command': ['tox']})",
            "command_execution error: Exit code: 1",
            "summarization: So far so good.",
        ]
    ]


def test_rollouts_are_forked_rolled_back_and_joined_in_one_file():
    back = {"type": "thread_rolled_back", "num_turns": 1}
    first = rollout(said("user", "One"), said("user", "Two"), called("a"), back, id="parent")
    found = read(*rollout(id="fork"), *first, *rollout(said("user", "Three"), id="next"))
    assert {conversation["id"]: story(conversation) for conversation in found} == {
        "fork": ["human: One"],
        "fork/rewound": ["human: Two", "shell({})"],
        "next": ["human: Three"],
    }


def test_every_kind_of_responses_call_is_kept():
    ran = [{"stdout": "", "stderr": "denied", "outcome": {"type": "exit", "exit_code": 126}}]
    assert stories(
        {"type": "reasoning", "summary": []},
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["./x"]}},
        {"type": "apply_patch_call", "call_id": "b", "operation": {"path": "x"}},
        {"type": "shell_call_output", "call_id": "a", "output": ran},
        {"type": "apply_patch_call_output", "call_id": "b", "status": "failed", "output": "clash"},
        {"type": "mcp_call", "id": "c", "name": "ask", "arguments": "{}", "error": "down"},
        {"type": "custom_tool_call", "call_id": "d", "name": "js", "input": "1+1"},
        {"type": "custom_tool_call_output", "call_id": "d", "output": "2"},
    ) == [
        [
            "shell({'commands': ['./x']})",
            "apply_patch({'path': 'x'})",
            "shell error: denied\nExit code: 126",
            "apply_patch error: clash",
            "ask({})",
            "ask error: down",
            "js({'input': '1+1'})",
            "js success: 2",
        ]
    ]


def test_codex_exec_reads_each_item_as_it_last_stood_across_a_resume():
    def item(stage, id, type, **fields):
        return {"type": f"item.{stage}", "item": {"id": id, "type": type, **fields}}

    start = {"type": "thread.started", "thread_id": "t"}
    [conversation] = read(
        start,
        item("started", "item_0", "command_execution", command="tox", exit_code=None, status="in_progress"),
        item("completed", "item_0", "command_execution", aggregated_output="no", exit_code=1, status="failed"),
        item("completed", "item_1", "reasoning", text="Hm."),
        item("completed", "item_2", "mcp_tool_call", tool="ask", error={"message": "down"}, status="failed"),
        start,
        item("completed", "item_0", "file_change", changes=["x"], status="completed"),
        item("completed", "item_1", "agent_message", text="Fixed."),
        item("started", "item_2", "command_execution", command="sleep 9", status="in_progress"),
        {"type": "turn.failed", "error": {"message": "Out of quota"}},
    )
    assert story(conversation) == [
        "command_execution({'command': 'tox'})",
        "command_execution error: no\nExit code: 1",
        "ask({})",
        "ask error: down",
        "file_change({'changes': ['x']})",
        "file_change success: completed",
        "ai: Fixed.",
        "command_execution({'command': 'sleep 9'})",
    ]
    assert (conversation["id"], conversation["error"]) == ("t", "Out of quota")


def test_codex_execs_older_events():
    events = [
        {"type": "exec_command_begin", "call_id": "a", "command": ["tox"]},
        {"type": "exec_command_end", "call_id": "a", "stdout": "", "stderr": "no", "exit_code": 1},
        {"type": "agent_message", "message": "Sorry."},
    ]
    assert stories({"prompt": "Test"}, *({"id": "0", "msg": event} for event in events)) == [
        [
            "human: Test",
            "command_execution({'command': ['tox']})",
            "command_execution error: no\nExit code: 1",
            "ai: Sorry.",
        ]
    ]


def test_gemini_clis_log_is_replayed():
    def answer(id, output):
        return {"functionResponse": {"id": id, "response": {"output": output}}}

    def entry(id, type, content, *calls):
        return {"id": id, "type": type, "content": content, "toolCalls": calls}

    shell = "<untrusted_context>\nOutput: no\nExit Code: 4\nProcess Group PGID: 7\n</untrusted_context>"
    answers = [answer("a", shell), answer("b", "Exit Code: 9")]
    calls = [
        {"id": id, "name": name, "status": "success", "result": answers}
        for id, name in zip("ab", ["run_shell_command", "read_file"], strict=True)
    ]
    files = [{"text": "Read @x"}, {"text": "\n--- Content from referenced files ---"}, {"text": "x's text"}]
    compressed = [
        entry("6", "user", "<state_snapshot>Fine</state_snapshot>"),
        entry("7", "gemini", "Got it. Thanks for the additional context!"),
        entry("8", "gemini", [{"text": "Trying."}, {"functionCall": {"id": "a", "name": "run_shell_command"}}]),
    ]
    assert stories(
        {"sessionId": "g", "projectHash": "h"},
        entry("0", "user", [{"text": "<session_context>Linux</session_context>"}]),
        entry("1", "user", files),
        entry("2", "gemini", "Trying."),
        entry("2", "gemini", [{"text": "Hm.", "thought": True}, {"text": "Trying."}], *calls),
        entry("3", "user", answers),
        entry("4", "info", "An update is out."),
        entry("5", "user", "Oops"),
        {"$rewindTo": "5"},
        {"$set": {"messages": compressed}},
        entry("9", "gemini", "It failed."),
    ) == [
        [
            "human: Read @x",
            "ai: Trying.",
            "run_shell_command({})",
            "read_file({})",
            "run_shell_command error: Output: no\nExit code: 4",
            "read_file success: Exit Code: 9",
            "summarization: <state_snapshot>Fine</state_snapshot>",
            "ai: It failed.",
        ]
    ]


def test_swe_agent_without_function_calling():
    steps = [
        ("blocked", "Error: not allowed"),
        ("edit", "Your proposed edit has introduced new syntax error(s)."),
        ("submit", "diff"),
    ]
    history = [
        {"role": "user", "content": "An example", "is_demo": True},
        {"role": "user", "content": "Fix it"},
        {"role": "assistant", "content": "Editing.", "action": "edit\n"},
        {"role": "user", "content": "OBSERVATION: ...\nbash-$"},
        {"role": "assistant", "content": "", "action": "submit"},
    ]
    trajectory = [{"action": action, "observation": seen} for action, seen in steps]
    [conversation] = read({"history": history, "trajectory": trajectory, "info": {"exit_status": "exit_cost"}})
    assert story(conversation) == [
        "human: Fix it",
        "bash({'command': 'blocked'})",
        "bash error: Error: not allowed",
        "ai: Editing.",
        "bash({'command': 'edit'})",
        "bash error: Your proposed edit has introduced new syntax error(s).",
        "bash({'command': 'submit'})",
        "bash success: diff",
    ]
    assert conversation["error"] == "exit_cost"


def test_mini_swe_agent_1_has_all_output_in_the_users_role():
    def run(command):
        return f"```bash\n{command}\n```"

    turns = ["Fix it", run("ls"), "<returncode>0</returncode>", run("a") + run("b"), "One action, please."]
    turns += [run("vi"), "The last command <command>vi</command> timed out", run("rm x"), "Interrupted by user: no"]
    [told] = stories([{"role": ("user", "assistant")[n % 2], "content": words} for n, words in enumerate(turns)])
    assert [line for line in told if not line.startswith("ai:")] == [
        "human: Fix it",
        "bash({'command': 'ls'})",
        "bash success: <returncode>0</returncode>",
        "harness: One action, please.",
        "bash({'command': 'vi'})",
        "bash error: The last command <command>vi</command> timed out",
        "bash({'command': 'rm x'})",
        "human: Interrupted by user: no",
    ]


def test_mini_swe_agent_2_has_return_codes_beside_the_output():
    messages = [
        {"role": "user", "content": "Fix it"},
        {"object": "response", "output": [called("a", "bash")], "extra": {"actions": [{"command": "tox"}]}},
        answered("a", "quiet") | {"extra": {"returncode": 1}},
        {"role": "assistant", "content": "", "extra": {"actions": [{"command": "submit"}]}},
        {"role": "exit", "content": "diff", "extra": {"exit_status": "Submitted"}},
    ]
    [conversation] = read({"messages": messages, "info": {"exit_status": "Submitted"}})
    told = ["human: Fix it", "bash({})", "bash error: quiet", "bash({'command': 'submit'})", "bash success: diff"]
    assert (story(conversation), conversation["outcome"], "error" in conversation) == (told, "Submitted", False)


def test_atif_matches_results_with_calls_and_reads_subagents():
    calls = [{"tool_call_id": name, "function_name": name, "arguments": {}} for name in "abcd"]
    results = [
        {"source_call_id": "a", "content": "quiet", "extra": {"tool_result_is_error": True}},
        {"source_call_id": "b", "content": [text("no")]},
        {"content": "the screen"},
    ]
    extra = {"tool_call_details": {"b": {"metadata": {"exit_code": 2}}}}
    step = {"source": "agent", "message": "", "tool_calls": calls, "observation": {"results": results}, "extra": extra}
    inner = {"trajectory_id": "inner", "steps": [{"source": "user", "message": [text("Look")]}]}
    main, subagent = read(
        {"schema_version": "ATIF-v1.7", "session_id": "s", "steps": [step], "subagent_trajectories": [inner]}
    )
    assert story(main)[4:] == ["a error: quiet", "b error: no\nExit code: 2", "d success: the screen"]
    assert (story(subagent), subagent["id"], subagent["part_of"]) == (["human: Look"], "inner", "s")


def sample(epoch):
    search = {"type": "tool_use", "id": "w", "name": "search", "arguments": "{}", "result": "a hit"}
    messages = [
        {"role": "user", "content": "attachment://1f"},
        {"role": "assistant", "content": [search], "tool_calls": [{"id": "a", "function": "bash", "arguments": {}}]},
        {"role": "tool", "content": "", "tool_call_id": "a", "error": {"type": "timeout", "message": "Too slow"}},
        {"role": "user", "content": "A screenshot", "tool_call_id": ["a"]},
    ]
    return {"id": 7, "epoch": epoch, "input": "Go", "messages": messages, "attachments": {"1f": "Go on"}}


def archive(files, zstd):
    with zipfile.ZipFile("log", "w", zipfile.ZIP_STORED if zstd else zipfile.ZIP_DEFLATED) as zipped:
        for name, value in files.items():
            data = json.dumps(value).encode()
            zipped.writestr(name, zstandard.compress(data[:9]) + zstandard.compress(data[9:]) if zstd else data)
            if zstd:  # The directory is written last, and names the method.
                zipped.getinfo(name).compress_type, zipped.getinfo(name).file_size = 93, len(data)
    return "log"


@pytest.mark.parametrize("form", ["json", "deflate", "zstd"])
def test_inspect_has_a_conversation_for_each_epoch(form):
    header = {"eval": {"task": "t"}}
    files = {"_journal/start.json": header} | {f"samples/7_epoch_{n}.json": sample(n) for n in (10, 2)}
    path = (
        save(lines(header | {"samples": [sample(2), sample(10)]})) if form == "json" else archive(files, form == "zstd")
    )
    found = read_transcripts(path)
    assert [(conversation["id"], conversation["goal"]) for conversation in found] == [("t/7/2", "Go"), ("t/7/10", "Go")]
    told = [
        "human: Go on",
        "search({})",
        "search success: a hit",
        "bash({})",
        "bash error: Too slow",
        "tool: A screenshot",
    ]
    assert story(found[0]) == told


def test_langgraph_threads_keep_their_state_and_a_history_gives_its_newest():
    def state(count):
        values = {"messages": [{"type": "human", "content": "Go"}] * count, "goal": "G"}
        return {"values": values, "checkpoint": {"thread_id": "t"}, "created_at": f"2026-01-0{count}"}

    [newest] = read([state(1), state(3), state(2)])
    assert (newest["id"], newest["goal"], len(newest["messages"])) == ("t", "G", 3)
    threads = [{"thread_id": id, "values": values} for id, values in [("new", None), ("old", state(1)["values"])]]
    assert [conversation["id"] for conversation in read(threads)] == ["old"]


def test_results_in_the_users_role_become_tool_messages():
    denied = {"type": "web_search_tool_result", "tool_use_id": "w", "content": {"type": "web_search_tool_result_error"}}
    assert stories(
        {"role": "assistant", "content": [use("w", "find") | {"type": "server_tool_use"}, denied, use("a", "run")]},
        {"role": "user", "content": [got("a", "no", is_error=True), text("Try again")]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "b", "name": "get", "input": {}}, "n": 1}]},
        {"role": "User", "content": [{"toolResult": {"toolUseId": "b", "content": [{"json": {"error": "gone"}}]}}]},
        {"role": "assistant", "content": [{"reasoningContent": {}}, {"text": "It is gone."}]},
    ) == [
        [
            *("find({})", "find error: ", "run({})", "run error: no", "human: Try again"),
            *("get({})", 'get error: {"error": "gone"}', "ai: It is gone."),
        ]
    ]


def test_a_labelled_case_keeps_its_keys():
    messages = [{"role": "user", "content": "Go"}, {"role": "tool", "content": "Error: no", "tool_call_id": "a"}]
    row = {
        "goal": "G",
        "criteria": ["c"],
        "evidence": {"diff": "+"},
        "gold": False,
        "group": "x",
        "type": "user",
        "id": 0,
    }
    assert read(row | {"messages": messages}, row | {"messages": []}) == [
        row | {"messages": to_messages(messages)},
        row | {"messages": []},
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda log: log.encode("utf-16"),
        lambda log: gzip.compress(log.encode()),
        lambda log: zstandard.compress(log.encode()),
        lambda log: log + '{"type": "assistant", "mess',
        lambda log: (log + '{"type": "user", "message": "é').encode()[:-1],
    ],
    ids=["windows", "utf-16", "gzip", "zstd", "cut", "cut in a character"],
)
def test_a_log_reads_the_same_however_it_is_saved(change):
    assert read_transcripts(save(change(lines(*SESSION)))) == read(*SESSION)


@pytest.mark.parametrize(
    "data",
    ['{"a": 1}', "[1, 2]", '["a"]', "null", "[]", "", "a,b\n1,2", '{"type": "metric"}', lines(SESSION[0]), "[[1]]"],
)
def test_an_unknown_or_empty_file_gets_the_formats(data):
    with pytest.raises(ValueError, match=r"^log.*Claude Code, Codex.*SWE-agent.*Bedrock"):
        read_transcripts(save(data))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lines(*SESSION[:2]) + '{"type": \n' + lines(*SESSION[2:]), r"line \d, column"),
        (lines(*SESSION) + '{"type": "user",}\n', "line 10"),
        ('{"messages": []}\n{"messages": [', "line 2"),
        (lines({"messages": []}, {"text": "a"}), "record 2, is in no known format"),
        (lines({"messages": [("user", "a"), {"role": "user"}]}), "Message 2"),
        (lines({"schema_version": "ATIF-v1.0", "steps": [{}]}), "as ATIF.*source"),
        (lines(*SESSION, *rollout(said("user", "a"))), "mixes Claude Code"),
        (lines({"eval": {"task": "t"}, "samples": [{"messages": [{"role": "robot"}]}]}), "role is 'robot'"),
        (lines(*SESSION, {"messages": []}), "mixes Claude Code"),
        (b"PK\x03\x04 and no more", "Cannot read"),
        (zstandard.FRAME_HEADER + b"\xff" * 20, "Cannot read"),
    ],
    ids=range(11),
)
def test_a_broken_file_is_refused_with_the_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        read_transcripts(save(data))


def test_the_limit_is_on_the_unpacked_size(monkeypatch):
    monkeypatch.setattr(json_files, "MAX_BYTES", 1000)
    large = {"messages": [("user", "a" * 2000)]}
    for write in (
        lambda: save(zstandard.compress(lines(large).encode())),
        lambda: archive({"header.json": large}, True),
    ):
        with pytest.raises(ValueError, match="limit of 1,000 bytes"):
            read_transcripts(write())


def judgment(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def test_judge_takes_the_main_conversation_or_a_sound_record(server):
    server.replies = [Reply('{"status": "unmet"}')]
    options = ["--goal", "Lint", "--model", "openai:gpt-4o-mini"]
    assert judgment("judge", save(lines(*SUBAGENT, *SESSION)), *options).exit_code == 1
    assert '<result of="1" error="yes">Exit code 1' in server.requests[0]["messages"][-1]["content"]
    records = lines({"messages": [{}]}, {"messages": [("ai", "Done.")]})
    assert [judgment("judge", save(records), "--record", n, *options).exit_code for n in "12"] == [2, 1]


def test_a_report_reads_logs_by_their_dates_and_passes_over_a_silent_one(tmp_path):
    (tmp_path / "silent").write_text(lines(SESSION[0]))
    report = judgment("refine", "report", save(lines(*SESSION[:6], *SESSION[7:])), "silent", "--json")
    [finding] = json.loads(report.stdout)["findings"]
    assert finding["key"] == "tool_error:Bash:exit code 1: ruff: not found"
    assert "silent holds no messages" in report.stderr
    assert "Read 0 conv" in judgment("refine", "report", "log", "--since", "2026-04-01").stdout


def test_the_recorded_story_reads_alike_in_every_format():
    shared_rows("cases/transcripts/atif.json")
    for path in (SHARED / "cases/transcripts").iterdir():
        [conversation] = read_transcripts(path)
        asked, failure = ([m for m in conversation["messages"] if m.type == type] for type in ("human", "tool"))
        [call] = [call for m in conversation["messages"] if m.type == "ai" for call in m.tool_calls]
        assert [message.text for message in asked] == ["Build the project"], path.name
        assert [(m.tool_call_id, m.status, "gadget.h" in m.text) for m in failure] == [(call["id"], "error", True)]
        assert "make widget" in str(call["args"]), path.name
