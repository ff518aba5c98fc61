"""The fields of what the workspace, the judges and the advisors return, and of what they raise."""

import asyncio
from datetime import UTC, datetime, timedelta

import judgment_graph as jg
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.compat import scenes
from tests.compat.facts import attributes, bases, exactly, shape
from tests.compat.scenes import new_workspace, raised, start

REQUEST = (
    "id kind status created thread_id loop domain goal criteria reason cause urgency attempts failed_checks history "
    "verdict best last_reply recommendation refinement deadline actions answer answered_at"
)
ENTRY = (
    "id state kind created domain source agent model scope depth originated_from_tool raw_correction goal codified "
    "pattern_id resolution question_id runs hypotheses injection_status supported_by"
)
PATTERN = (
    "id domain agent_class diagnosed_cause recommended_fix fix_action_type never related_files members member_count "
    "weighted_confidence half_life_days freshness status lifecycle originated_from_tools net_pattern_delta"
)
RECOMMENDATION = (
    "id state source_pattern domain diagnosed_cause fix fix_action_type capability_subtype members "
    "blast_radius_estimate rollback_plan draft_recipe_yaml approval file diff reassessment question_id"
)
RUN = (
    "id agent_id status window findings excluded started_at finished_at error candidates candidate gate cost decision "
    "rollback unusable"
)
VERDICT = (
    "status satisfied reason issue affirm_evidence deny_evidence criteria checks usage cause votes tally margin dissent"
)
QUERY = "job_id sheet_num validation_results execution_history error_patterns retry_count confidence"
RESPONSE = (
    "recommended_action confidence reasoning prompt_modifications escalation_urgency human_question patterns_learned "
    "fallback problem"
)


def _caught_as(error):
    return bases(type(error))


def _judges():
    said = {"status": "met", "reason": "Yes.", "issue": "Is it?", "affirm_evidence": ["A."], "deny_evidence": ["B."]}
    model = ScriptedModel([said | {"criteria": [{"criterion": "It has a summary", "met": True, "reason": "Yes."}]}])
    verdict = jg.LLMJudge(model).invoke(scenes.GOAL | {"messages": [("ai", "Done.")]})
    yield "verdict", attributes(verdict, VERDICT)
    yield "verdict.to_json()", shape(verdict.to_json())
    yield "criterion result", attributes(verdict.criteria[0], "criterion met reason")
    yield "error verdict", attributes(ScriptedJudge([RuntimeError("Down.")]).invoke("Is it?"), VERDICT)
    yield "ScriptedModel", attributes(model, "calls")
    yield "an unreadable verdict raises", _caught_as(raised(jg.parse_verdict, "Perhaps."))

    verdict = jg.Panel([ScriptedJudge([vote]) for vote in (True, True, False)], strategy="all").invoke("Is it?")
    yield "panel's verdict", attributes(verdict, VERDICT)
    yield "panel's verdict.to_json()", shape(verdict.to_json())
    yield "vote", attributes(verdict.votes[0], "name weight status vote reason")
    yield "voters' default names", exactly(sorted(vote.name for vote in verdict.votes))
    judges = {name: ScriptedJudge([True]) for name in "abc"}
    fitted = jg.Panel.fit(judges, [(row["votes"], row["gold"]) for row in scenes.LABELLED], max_judges=1)
    yield "fitted panel", attributes(fitted, "weights calibration")


def _advisors():
    queries, judge = [], ScriptedJudge([False, False, True])

    class Advisor:
        async def get_judgment(self, query):
            queries.append(query)
            return jg.JudgmentResponse("retry", 0.5, "Again.")

    checks = [jg.Check("builds", lambda case: (True, "It builds."))]
    start(scenes.loop("goal_loop", judge=judge, checks=checks, policy=jg.Policy(advisor=Advisor())), scenes.GOAL)
    yield "case", attributes(judge.calls[0], "goal criteria messages checks snapshot")
    yield "case.state", exactly(hasattr(judge.calls[0].state, "keys"))
    yield "check result", attributes(judge.calls[0].checks[0], "name status detail required passed")
    yield "advisor's query", attributes(queries[-1], QUERY)
    yield "advisor's response", attributes(asyncio.run(jg.LocalJudgmentClient().get_judgment(queries[-1])), RESPONSE)


def _inbox(model):
    workspace = new_workspace(on_question=jg.webhook(f"{model.url}/hook"))
    panel = jg.Panel([jg.Voter(ScriptedJudge([False]), name="strict")])
    policy = jg.Policy(max_attempts=1, answer_within=3600)
    checks = [jg.Check("summary", lambda case: (False, "There is none."), required=False)]
    graph = scenes.loop("goal_loop", judge=panel, checks=checks, policy=policy, workspace=workspace)
    start(graph, scenes.GOAL)
    yield "webhook's body", shape(model.requests[-1])
    [request] = workspace.inbox.pending()
    yield "request", attributes(request, REQUEST)
    yield "a refused answer raises", _caught_as(raised(workspace.inbox.answer, request.id, "approve"))
    answered = workspace.inbox.answer(request.id, "accept", "Fine.", by="ops")
    yield "answered request", attributes(answered, REQUEST)
    yield "answer", attributes(answered.answer, "action message goal criteria by remember fix file edits")
    second = raised(workspace.inbox.answer, request.id, "abort")
    yield "a second answer raises", _caught_as(second)
    yield "AlreadyAnswered", attributes(second, "request_id action message by at")
    yield "an unknown question raises", _caught_as(raised(workspace.inbox.get, "unknown"))
    yield "a dormant workspace raises", _caught_as(raised(jg.Workspace("nowhere").inbox.pending))
    yield "resume_answered's threads", exactly(list(jg.resume_answered(graph, workspace)))
    yield "label", attributes(workspace.labels.all()[0], "votes gold group cause loop domain")
    yield "workspace", attributes(workspace, "path")


def _failed_resume():
    workspace = new_workspace()
    graph = scenes.loop("goal_loop", ["blocked"], workspace=workspace)
    start(graph, scenes.GOAL)
    yield "cancelled request", attributes(workspace.cancel("t1", "Not needed.", by="ops")[0], REQUEST)
    graph.checkpointer.put = lambda *args, **kwargs: 1 / 0
    error = raised(jg.resume_answered, graph, workspace)
    yield "a failed continuation raises", _caught_as(error)
    yield "ResumeFailed", attributes(error, "results failures")


def _ledger():
    now = [datetime.now(UTC)]
    ledger = (workspace := new_workspace(clock=lambda: now[0])).ledger
    about = {"depth": "expert", "agent": "coder", "model": "small", "scope": "shop", "originated_from_tool": "search"}
    entries = [ledger.capture(f"Correction {n}.", **about) for n in range(4)]
    yield "captured entry", attributes(entries[0], ENTRY)
    yield "codify_prompt", shape(ledger.codify_prompt(entries[0].id))
    codified = [ledger.codify(entry.id, by="ops", **scenes.FIVE_FIELDS) for entry in entries[:3]]
    yield "codified entry", attributes(codified[0], ENTRY)
    ledger.codify(entries[3].id, **scenes.FIVE_FIELDS | {"diagnosed_cause": "The agent answers from its memory"})
    yield "known cause", attributes(ledger.similar("answers from memory")[0], "cause score count")
    yield "merge candidate", attributes(candidate := ledger.merge_candidates()[0], "causes score domain")
    yield "merge", shape(merge := ledger.merge(*candidate.causes))
    ledger.unmerge(merge)
    pair = ledger.pair("default", "run 1", "run 2", ["One is shorter"], scenes.HYPOTHESES)
    yield "pair", attributes(pair, ENTRY)
    yield "rejected pair", attributes(ledger.reject_pair(pair.id), ENTRY)
    yield "pattern", attributes(pattern := ledger.detect()[0], PATTERN)
    yield "context", attributes(ledger.context("default", "coder"), "text injection_hash omitted")
    fix = ledger.recommend(pattern.id, file="prompt.md", files=["prompt.md"])
    yield "recommendation", attributes(fix, RECOMMENDATION)
    yield "approved recommendation", attributes(ledger.approve(fix.id, "Good.", by="ops"), RECOMMENDATION)
    yield "applied recommendation", attributes(ledger.apply(fix.id, files=["prompt.md"]), RECOMMENDATION)
    yield "resolved entry", attributes(ledger.resolve(entries[3].id, "Fixed.", True, "A new prompt."), ENTRY)
    now[0] += timedelta(days=91)
    yield "archived entry", attributes(ledger.archive()[0], "id state")
    yield "forget", shape(ledger.forget(pair.id))
    yield "an unknown entry raises", _caught_as(raised(ledger.get, "unknown"))
    (workspace.path / "ledger/raw/damaged.yaml").write_text("a: [")
    yield (
        "problem",
        attributes(next(p for p in ledger.validate() if p.severity == "error"), "severity path line message"),
    )


def _runs():
    store = (workspace := new_workspace()).refinements
    yield "new run", attributes(run := store.create("other"), RUN)
    yield "a wrong status raises", _caught_as(raised(store.rollback, run.id))
    yield "failed run", attributes(store.fail(run.id, "Down."), RUN)
    run = store.complete(store.create("other").id, [{"key": "refunds"}])
    yield "completed run", attributes(run, RUN)
    yield "gating run", attributes(store.gating(run.id, {"edits": [scenes.EDIT]}), RUN)
    yield "gated run", attributes(store.gated(run.id, {"passed": False, "reason": "No gain."}), RUN)
    id = start(scenes.refiner(workspace), scenes.CANDIDATE)["refinement"]["id"]
    yield "waiting run", attributes(store.find(id), RUN)
    yield "applied run", attributes(store.resolve(id, "applied", "ops", "Good."), RUN)
    yield "versions", shape(store.versions("support", "prompt.md"))
    yield "a second decision raises", _caught_as(raised(store.resolve, id, "rejected"))
    yield "rolled-back run", attributes(store.rollback(id, "ops", "Bad."), RUN)
    yield "an unknown run raises", _caught_as(raised(store.rollback, "unknown"))
    yield "an unknown run is found as", exactly(store.find("unknown"))


def facts(model):
    for part in (_judges(), _advisors(), _inbox(model), _failed_resume(), _ledger(), _runs()):
        yield from part
