"""Real coding agents under `judgment run`, with a mock for their model. See docs/testing.md.

Each run has its own HOME, a dummy key, and a network with only loopback, so that it can reach nothing else.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.live
PROGRAMS, MOCK = os.environ.get("JUDGMENT_LIVE_AGENTS"), os.environ.get("JUDGMENT_LIVE_MOCK")
URL = "http://127.0.0.1:8901"
ONE_SHOT = {
    "claude": "claude -p {prompt} --allowedTools Bash,Read,Edit,Write",
    "codex": "codex exec --sandbox workspace-write {prompt}",
    "gemini": "gemini --skip-trust --approval-mode=yolo -p {prompt}",
}
ACP = {"claude": "claude-agent-acp", "codex": "codex-acp", "gemini": "gemini --skip-trust --acp"}
EVERY_WAY = pytest.mark.parametrize(
    "command", [*ONE_SHOT.values(), *ACP.values()], ids=[*ONE_SHOT, *(f"{name}-acp" for name in ACP)]
)
ISOLATED = """
ip link set lo up || exit 99
"$PYTHON" "$MOCK" "$HOME/mock" 2>/dev/null & mock=$!
"$PYTHON" -m judgment_graph.cli "$@"
code=$?; kill $mock; exit $code
"""


@pytest.fixture
def run(tmp_path):
    if not (PROGRAMS and MOCK):
        pytest.skip("set JUDGMENT_LIVE_AGENTS to a PATH with the agents and node, and JUDGMENT_LIVE_MOCK to the mock")
    if not shutil.which("unshare") or subprocess.run(["unshare", "-n", "true"]).returncode:
        pytest.skip("needs `unshare -n`, to keep the agents off the network")
    home, work = tmp_path / "home", tmp_path / "work"
    for folder in (work, home / "mock", home / ".codex", home / ".gemini"):
        folder.mkdir(parents=True)
    provider = f'name = "mock"\nbase_url = "{URL}/v1"\nenv_key = "OPENAI_API_KEY"\nwire_api = "responses"\n'
    (home / ".codex/config.toml").write_text(f'model_provider = "mock"\n[model_providers.mock]\n{provider}')
    (home / ".gemini/settings.json").write_text(json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}}))
    env = {
        "HOME": str(home),
        "PATH": f"{PROGRAMS}:/usr/sbin:/usr/bin:/sbin:/bin",
        "PYTHON": sys.executable,
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "MOCK": MOCK,
        "CLAUDE_CODE_MAX_RETRIES": "1",
        **dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], URL),
        **dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"], "dummy"),
    }
    subprocess.run(["git", "init", "-q"], cwd=work, env=env, check=True)

    def judgment_run(command, script, *options):
        words = shlex.split(command)
        if not shutil.which(words[0], path=PROGRAMS):
            pytest.skip(f"{words[0]} is not in JUDGMENT_LIVE_AGENTS")
        (home / "mock/script.json").write_text(json.dumps(script))
        options = ["--json", "--timeout", "90", *options, *(["--acp"] if command in ACP.values() else [])]
        isolated = ["unshare", "-n", "sh", "-c", ISOLATED, "sh", "run", "Make the file", *options, "--", *words]
        ended = subprocess.run(isolated, cwd=work, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        print(ended.stderr)
        return json.loads(ended.stdout)["judgment"]

    return judgment_run


@EVERY_WAY
def test_it_is_done_at_the_second_attempt(run, command):
    title = [{"text": "Done."}] * (command == ACP["codex"])  # It has the model name the conversation, unreported.
    script = [{"text": "Done."}, *title, {"shell": "touch made"}, {"text": "Now it is done."}]
    allowed = ["--permissions", "all"] if command in ACP.values() else []
    result = run(command, script, "--check", "test -e made", *allowed)
    assert (result["status"], result["attempts"]) == ("satisfied", 2)
    if allowed:  # The mock reports 12,800 for each of the three calls.
        assert result["usage"]["total_tokens"] == 3 * 12_800


@EVERY_WAY
def test_a_usage_limit_is_no_success_and_spends_no_attempt(run, command):
    result = run(command, [{"error": "usage"}], "--check", "true", "--max-wait", "1")
    assert (result["status"], result["attempts"]) == ("awaiting_human", 0)


@EVERY_WAY
def test_a_bad_key_stops_at_once(run, command):
    result = run(command, [{"error": "key"}], "--check", "true")
    assert (result["status"], result["attempts"]) == ("aborted", 1)


@pytest.mark.parametrize("command", [*ONE_SHOT.values(), ACP["claude"], ACP["codex"]])
def test_an_overload_is_no_success(run, command):
    result = run(command, [{"error": "overload"}], "--check", "true", "--max-attempts", "1")
    assert result["status"] == "awaiting_human"
    assert "overloaded" in result["reason"].lower() or "at capacity" in result["reason"]


@pytest.mark.parametrize("name", ACP)
def test_by_default_no_command_writes(run, name, tmp_path):
    result = run(
        ACP[name], [{"shell": "touch made"}, {"text": "Done."}], "--check", "test -e made", "--max-attempts", "1"
    )
    assert not (tmp_path / "work/made").exists()
    assert name == "codex" or "refused permission for: touch made" in result["reason"]  # Codex's sandbox stops it.


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_by_default_its_own_tool_edits(run, name, tmp_path):
    patch = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: made\n+text\n*** End Patch\nEND"
    edit = {"write": [str(tmp_path / "work/made"), "text"]} if name == "claude" else {"shell": patch}
    result = run(ACP[name], [edit, {"text": "Done."}], "--check", "test -e made")
    assert result["status"] == "satisfied"
    assert bool(result["usage"]["cost"]) == (name == "claude")
