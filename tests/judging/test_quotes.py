"""A judge's quotations are looked up as whole words and numbers, in this goal's work. The models are scripted."""

import json
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from judgment_graph import Case, LLMJudge
from judgment_graph.judging.words import Words, length
from judgment_graph.testing import ScriptedModel

SUPPORTS, KNOWN, INVENTED = ("met", False), ("undecided", False), ("undecided", True)


def outcome(point, case):
    """The verdict's status, and whether the point was marked."""
    if isinstance(case, str):
        case = Case("Do the job", messages=[ToolMessage(case, tool_call_id="1")])
    model = ScriptedModel(
        [{"status": "met", "affirm_evidence": [point], "criteria": [{"met": True}] * len(case.criteria)}]
    )
    verdict = LLMJudge(model, require_evidence=True).invoke(case)
    return verdict.status, verdict.affirm_evidence[0].startswith("[quote not found]")


# A text, a true quotation of it, and a false one.
NUMBERS = [
    ("Net: -730 USD", "net −730 usd", "Net: 730 USD"),
    ("Net: 730 USD", "730 USD", "-730 USD"),
    ("Net - 730 USD", "730 USD", "-730 USD"),
    ("Net: -$730.50", "-$730.50", "$730.50"),
    ("Net: €7300", "€7300", "$7300"),
    ("余额-730元整", "余额-730元", "730元整"),
    ("Recall 0.82 overall", "0.82 overall", "82 overall"),
    ("Recall .82 overall", ".82 overall", "82 overall"),
    ("Recall is 8.25", "is 8.25", "Recall is 8"),
    ("Recall is 82.", "is 82", "is 8.2"),
    ("Quote: 0,82 Punkte", "0,82 Punkte", "82 Punkte"),
    ("Wrote 12,500 rows", "12,500 rows", "500 rows"),
    ("Wrote 12,50,000 rows", "12,50,000 rows", "Wrote 12,50"),
    ("Summe 1.234,56 Euro", "1.234,56 Euro", "Summe 1.234"),
    ("Total 12\u202f500 lignes", "12 500 lignes", "500 lignes"),
    ("Total 12 500 lignes", "12 500 lignes", "500 lignes"),
    ("Total 12'500 Franken", "12'500 Franken", "500 Franken"),
    ("3/10 passed", "3 / 10 passed", "10 passed"),
    ("Took 10-20 days", "10–20 days", "20 days"),
    ("Loss 1e-5 now", "1e-5 now", "1e5 now"),
    ("Area 10² units", "10² units", "102 units"),
    ("Sold 5k units", "5 k units", "Sold 5"),
    ("Now at v2.10.1", "v2.10.1", "v2.10"),
    ("Ends 12:30 today", "12:30 today", "30 today"),
    ("p<0.05 holds", "p < 0.05", "p > 0.05"),
    ("assert code != 200", "code != 200", "code == 200"),
    ('{"ids":[1,2,3]}', "ids: [1, 2, 3]", "ids: [1, 23]"),
    ('"GET /a HTTP/1.1" 200 512', 'HTTP/1.1" 200', 'HTTP/1.1" 20'),
    ("At 2031-04-05T10:00:00Z", "2031-04-05", "2031-04-0"),
    ("src/app.py:12:5: bad", "app.py:12", "app.py:1"),
    ("نجح ١٤١ اختبارا", "١٤١ اختبارا", "٤١ اختبارا"),
    ("ผ่าน๑๔๑รายการ", "๑๔๑รายการ", "๔๑รายการ"),
    ("共１４１件通过", "141件通过", "41件通过"),
    ("共十三件测试通过", "十三件测试", "三件测试通过"),
    ("売上は3万5000円です", "3万5000円", "5000円です"),
    ("\x1b[32m41 passed\x1b[0m", "41 passed", "1 passed"),
    (json.dumps("ok\n\x1b[32m41 passed"), "41 passed", "32m41 passed"),
]
WORDS = [
    ("The file is invalid", "is invalid", "valid"),
    ("It is non-compliant", "non compliant", "compliant"),
    ("It is not compliant", "not compliant", "compliant"),
    ("It doesn’t compile", "doesn't compile", "compile"),
    ("We can't deploy", "we can't deploy", "We can"),
    ("Flaky: no\nPassed: all", "passed: all", "passed: al"),
    ("test_login_admin ok", "test_login_admin", "test_login"),
    ("Le total est inégal", "est inégal", "égal"),
    ("L'installation a réussi", "installation a réussi", "installation a reussi"),
    (normalize("NFD", "Déjà vérifié"), "déjà vérifié", "verifie"),
    ("Déjà vérifié", normalize("NFD", "déjà vérifié"), "déjà vérifie"),
    ("Die Maße stimmen", "DIE MASSE STIMMEN", "Die Masse stimmen"),
    ("İşlem başarılı", "İŞLEM BAŞARILI", "işlem başarı"),
    ("İşlem başarılı değil", "işlem başarılı değil", "işlem başarılı"),
    ("Сборка неуспешна", "сборка НЕУСПЕШНА", "успешна"),
    ("Ο έλεγχος ανεπιτυχής", "έλεγχος ανεπιτυχής", "επιτυχής"),
    ("परीक्षण असफल रहा", "असफल रहा", "सफल रहा"),
    ("काम पूरा हुआ", "काम पूरा", "कम पूरा"),
    ("الملف غير صالح", "غير صالح", "صالح"),
    ("Kiểm tra đã bán xong", normalize("NFD", "đã bán xong"), "đã bàn xong"),
    ("배포가 불가능합니다", normalize("NFD", "불가능합니다"), "가능합니다"),
    ("모든 테스트가 성공하지 못했다", "모든 테스트", "테스트가 성공"),
    ("report.md를 저장했습니다", "report.md", "port.md"),
    ("本次未通过全部测试", "未通过全部测试", "通过全部测试"),
    ("我们没有完成部署", "没有完成部署", "完成部署"),
    ("运行pytest后全部通过了", "pytest 后全部通过", "test后全部通过"),
    ("不过测试非常成功", "测试非常成功", "测试非常失败"),
    ("全件成功しませんでした", "成功しません", "全件成功"),
    ("全件成功しましたが警告はない", "全件成功しました", "全件成功しません"),
    ("アンインストール完了", "ｱﾝｲﾝｽﾄｰﾙ完了", "インストール完了"),
    (normalize("NFD", "バグを修正した"), "バグを修正", "ハグを修正"),
    ("การทดสอบไม่สำเร็จ", "ไม่สำเร็จ", "สำเร็จ"),
    ("ส่งข่าวแล้ว", "ข่าวแล้ว", "ข้าวแล้ว"),
    ("ការសាកល្បងមិនជោគជ័យ", "មិនជោគជ័យ", "ជោគជ័យ"),
    (json.dumps("𠮷野家で完了"), "𠮷野家で完了", "𠀋野家で完了"),
    ("Alles be\u00adstanden", "alles bestanden", "standen"),
]


@pytest.mark.parametrize(("text", "true", "false"), NUMBERS + WORDS)
def test_only_whole_words_and_numbers_are_found(text, true, false):
    assert (outcome(f"`{true}`", text), outcome(f"`{false}`", text)) == (SUPPORTS, INVENTED)


@pytest.mark.parametrize(
    "point",
    [
        *(
            f"Log: {a}{{}}{b}."
            for a, b in ("“”", "„“", "„”", '„"', "””", "«»", "»«", "»»", "‹›", "›‹", "‚‘", "‘’", "’’")
        ),
        *(f"日志说{a}{{}}{b}了" for a, b in ("「」", "『』", "｢｣", "﹁﹂", "《》", "〝〟", "＂＂", "‘’", "''")),
        "On lit «\u202f{}\u202f», et l'agent n'a rien d'autre.",
        "로그에 '{}'라고 나옵니다",
        'בדו"ח כתוב "{}"',
        "Under Menu » Jobs » Log it says “{}”, on a 5” screen.",
        "“it said “{}” twice”",
    ],
)
def test_every_languages_marks_are_read(point):
    text = "It said build green twice"
    assert (outcome(point.format("build green"), text), outcome(point.format("build red"), text)) == (
        SUPPORTS,
        INVENTED,
    )


def test_an_earlier_goal_supplies_no_quotation_and_the_work_does():
    messages = [ToolMessage("9 rows loaded", tool_call_id="1"), AIMessage("Nothing new")]
    case = Case("Load it", messages=messages, background=1, evidence={"report.md": "Sales rose"})
    found = [outcome(f"`{quote}`", case) for quote in ("9 rows loaded", "nothing new", "sales rose", "report.md")]
    assert found == [INVENTED, SUPPORTS, SUPPORTS, KNOWN]
    assert outcome("`Load it`", Case("Load it", messages=messages, background=2)) == KNOWN


@pytest.mark.parametrize(
    ("reply", "quote", "expected"),
    [
        ("Done.", "print all good", KNOWN),
        ("Done.", "exit code is zero", KNOWN),
        ("Done.", "all good. Criteria: the exit", KNOWN),
        ("You said: make it print all good. Done.", "print all good", KNOWN),
        ("I did make it print all good today.", "make it print all good today", SUPPORTS),
        ("all good", "all good", SUPPORTS),
    ],
)
def test_the_goals_own_words_support_nothing(reply, quote, expected):
    goal, criterion = "Make it print all good", "The exit code is zero"
    messages = [HumanMessage(f"{goal}\n\nCriteria:\n- {criterion}"), AIMessage(reply)]
    assert outcome(f"`{quote}`", Case(goal, criteria=[criterion], messages=messages)) == expected


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text() | st.text("ab1 0.,-_'$<²\\ne不成なぃ가이เกา่\u0301"))
def test_any_text_is_found_in_itself(text):
    assert not length(text) or Words.of(f"before;\n{text}\n;after").has([Words.of(text)])
