"""Looking up whole words and whole numbers, in any script.

A text is cut into words, and each word into parts. A lookup compares only the parts, since a model changes case,
spacing, punctuation and escapes as it copies, but it must start and end where a word does. A number with its sign,
a compound, and a word with its negation are each one word. With no dictionary, a word of a script that has no spaces
is one character, with whatever cannot be cut from it.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

from judgment_graph._util.text import printable

_HAN = "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_HIRAGANA, _KATAKANA, _HANGUL = "\u3041-\u309f", "\u30a1-\u30fa\u30fc-\u30ff", "\uac00-\ud7a3"
_SOUTH_EAST_ASIAN = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df"
_UNSPACED = f"{_HAN}{_HIRAGANA}{_KATAKANA}{_HANGUL}{_SOUTH_EAST_ASIAN}"
LETTER = rf"[^\W\d_{_UNSPACED}]"
"""A letter of a script in which a space or a punctuation mark follows every word."""
_CURRENCY = "$¢-¥֏؋৳฿៛\u20a0-\u20c0"
_NUMERALS = "〇零一二两兩三四五六七八九十百千万萬亿億兆"

# Negations that are written as a word of their own, in front of what they negate.
_NOT = (
    rf"not|no|never|cannot|{LETTER}{{1,6}}n't|nicht|kein(?:e[mnrs]?)?|pas|non|jamais|aucune?|não|nunca|niet|geen"
    r"|inte|ikke|ekki|ei|nie|nem|nu|не|нет|ні|δεν|μη|không|chưa|tidak|belum|bukan|hindi|لا|لم|لن|ليس|غير|לא|אינו|नहीं"
)
_NEGATION_BEFORE = (
    rf"(?:{_NOT}) (?={LETTER})|[안못] "
    r"|(?:[不未没沒无無非否勿][有能法是会會可再太够夠曾予被]{0,2}(?:完全|全部)?){1,2}"
    r"|ไม่(?:ได้|สามารถ|ใช่|มี)?|ไร้|ບໍ່(?:ໄດ້)?|មិន(?:បាន)?|ពុំ|မ|མི?་"
)
# A Japanese ending belongs to its verb unless a particle or a past tense comes between them.
_NEGATION_AFTER = (
    rf"(?![はがをにのもとへ])(?:(?!た)[{_HIRAGANA}]){{0,6}}?(?:な[いくし]|なかっ|ません|ず)|不了|不可"
    rf"| (?:değil|नहीं|नाही|نہیں|نیست|안 ?[됨돼되됐함]|못)"
)
_KOREAN_ENDING = "[이가은는을를의에와과도만됨함]|에서|으?로|(?:입|합|됩|했습|되었습|하였습)니다|[했됐이]다"
# Commas and spaces also separate the numbers of a list, so they join only what has the shape of one number.
_GROUPED = (
    r"(?<!\d,)(?:\d{1,3}(?:,\d{2,3}){0,6},\d{3}(?:\.\d+)?|\d++(?:\.\d{3}){0,6},\d++)(?![,.]?\d)"
    r"|(?<![/:])(?:\d\d?|\d{3}(?= 000))(?: \d{3}(?!\d)){1,6}(?:[.,]\d+)?"
    r"|(?<!:)\d\d?(?::\d\d(?!\d)){1,2}"
)

_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x(1b)|[nrt])")
_RAISED = re.compile("[²³¹¼-¾⁰⁴-⁻⅐-⅞]+")
# Normalising a pile of accents takes quadratic time.
_PILE = re.compile(r"([^\w\x00-\x7f]{30})[^\w\x00-\x7f]+")
_GROUP_MARK = re.compile(r"(?<=\d)[\u00a0\u2009\u202f'’](?=\d{3}(?!\d))")
_SIGNED_MONEY = re.compile(rf"-([{_CURRENCY}])(?=\d)")
_TIME_OF_DATE = re.compile(r"(?<=-\d\d)t(?=\d\d:)")
_INVISIBLE = re.compile("[\u00ad\u0640\u061c\u200c-\u200f\u2060\ufe00-\ufe0f\ufeff]|(?<=i)\u0307")
_ALIKE = str.maketrans("‐‒–−’ʼ٫٬⁄ς", "----''.,/σ")


def _plain(text: str) -> str:
    """One spelling for all that reads the same."""
    text = re.sub(r"\\+", r"\\", text).replace("&lt;", "<")
    text = _ESCAPE.sub(lambda found: chr(int(code, 16)) if (code := found[1] or found[2]) else " ", text)
    text = printable(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\r", "\n"))
    text = _GROUP_MARK.sub("_", _RAISED.sub(r"^\g<0>", text))  # Or 10² would become 102.
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", _PILE.sub(r"\1", text)).lower())
    return _TIME_OF_DATE.sub(" ", _SIGNED_MONEY.sub(r"\1-", text.translate(_ALIKE).replace("!=", "≠")))


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A word, and a part of one. `re` has no class for the accents and vowel signs that tell words apart."""
    marks = "".join(c for c in map(chr, range(0x300, 0x1E950)) if unicodedata.category(c)[0] == "M")
    mark = rf"(?:(?=[^\x00-\u02ff])[{marks}])"
    letters = rf"{LETTER}(?:{LETTER}|{mark})*+"
    character = rf"(?=[^\W\d])[{_UNSPACED}]{mark}*+"
    sign = rf"(?:(?<!{LETTER})(?<![\d.)\]%-])(?:-\.?|\.)(?=\d))?"
    symbol = rf"(?!\$(?!-?\d))[{_CURRENCY}%‰≠≤≥]|<(?==? ?-?\d)"
    run = rf"(?:{_GROUPED}|\d++|{letters})"
    joint = rf"_++|-(?=\w)|(?<=\d)(?:[./]|\^-?)(?=\d)|(?<=\de)\+|(?<=n)'(?=t(?!{LETTER}))"
    numeral = rf"[{_NUMERALS}]"
    words = (
        rf"(?:[负負]|マイナス|百分之)?(?:{sign}{run}(?:(?:{joint})?{run})*+(?:(?<=\d)[十百千万萬亿億兆만천억]\d*+)*+"
        rf"|{numeral}(?:[点點]?{numeral})*+)",
        rf"[{_KATAKANA}]++",
        rf"[{_HANGUL}]{{1,2}}(?:(?!(?:{_KOREAN_ENDING})(?![{_HANGUL}]))[{_HANGUL}])*+",
        # Thai and Lao write some vowels as letters around the consonant. Khmer and Burmese stack consonants.
        rf"[เ-ไເ-ໄ]?{character}(?:(?:(?=[ะาະາ])|(?<=[\u17d2\u1039])){character})*+",
    )
    word = rf"(?:{_NEGATION_BEFORE})?(?:{'|'.join(words)})(?:{_NEGATION_AFTER})?|{symbol}"
    part = rf"{sign}(?:(?<=\de)-)?\d++(?:\.\d++)*+|{letters}|{character}|{symbol}|^[$<]$"
    return re.compile(word), re.compile(part)


def _spelled(text: str) -> str:
    """The words of a text, each after a space, with `_` between the parts of one."""
    word, part = _patterns()
    words = word.findall(_plain(text))
    parts = {found: "_".join(part.findall(found)) for found in set(words)}
    return "".join([f" {parts[found]}" for found in words])


def length(text: str) -> int:
    """How long a text is without its punctuation. 0 if it has no letter or figure."""
    return len(" ".join(re.findall(r"[^\W_]+", _plain(text))))


class Words:
    """Texts in which to look up quotations. No run of words is found across two of them."""

    def __init__(self, spelled: str) -> None:
        self._edges, self._parts = spelled, spelled.replace("_", " ")

    @classmethod
    def of(cls, text: str) -> Words:
        return cls(f"{_spelled(text)} ")

    @classmethod
    def joined(cls, texts: Iterable[Words]) -> Words:
        return cls("|".join(text._edges for text in texts))

    def without(self, others: Iterable[Words]) -> Words:
        """These words, less each place that repeats one of `others` whole."""
        edges = self._edges
        for other in others:
            if other._edges.strip():
                edges = edges.replace(other._edges, " | ")
        return Words(edges)

    def has(self, pieces: Iterable[Words], *, capitals: bool = False) -> bool:
        """Whether the pieces occur in this order. `capitals` joins letters that share one, such as ß and ss."""
        edges, parts = (self._edges.upper(), self._parts.upper()) if capitals else (self._edges, self._parts)
        at = 0
        for piece in pieces:
            wanted = piece._parts.upper() if capitals else piece._parts
            while (at := parts.find(wanted, at)) >= 0 and edges[at] + edges[at + len(wanted) - 1] != "  ":
                at += len(wanted) // 2  # Not 1, which would take quadratic time on a text that repeats itself.
            if at < 0:
                return False
            at += len(wanted) - 1
        return True
