"""Blank out what is not speech: code, links, tags, and the JSON round a reply's words.

The result is as long as the text, so offsets hold. Every repeat is bounded, to stay linear.
"""

import functools
import html
import json
import re

# Ordinary messages have none of these, and skip the slower patterns.
_INLINE_SIGNS = ("`", "<", "/", "&", "www.", "](", "\x1b")
_CODE_SIGNS = (
    "=", "{", "}", "[", "(", ";", "$ ", ">>>", "#inc", "Error", "Exception", "import ", "FROM ",
    "INTO ", "TABLE ", "\t", "    ",
)  # fmt: skip
_ADDRESS = re.compile(r"@(?<=\w@)")

_TAGS = (
    "a|abbr|article|b|blockquote|body|br|button|center|dd|details|div|dl|dt|em|font|footer|form|"
    "h[1-6]|head|header|hr|html|i|iframe|img|input|label|li|link|main|mark|meta|nav|ol|option|p|"
    "s|section|select|small|span|strong|sub|summary|sup|svg|table|tbody|td|th|thead|title|tr|u|"
    "ul|url"
)
_INLINE = rf"""(?!\B\w)(?:
    (?<![\w`])`[^`\n]{{1,300}}`
  | <(?P<block>script|style|pre|code|think|thinking)\b[^<>]{{0,300}}>
    (?:[^<]|<(?!/?(?P=block)\b))*+</(?P=block)>
  | <!--(?:(?!<!--|-->)(?s:.))*+-->
  | </?(?:{_TAGS})\b/?>|</[\w:-]{{1,40}}>|<!DOCTYPE[^<>]{{0,100}}>
  | <[\w:-]{{1,40}}\s[^<>=]{{0,40}}=[^<>]{{0,1000}}>
  | <(?P<tag>[\w:-]{{1,40}})>(?=[^<]{{0,300}}</(?P=tag)>)
  | \]\((?:https?:|mailto:|[/.\#])[^()\s]{{0,2000}}\)
  | \b(?:https?://|ftp://|www\.)[^\s<>"]*[^\s<>".,;:!?)']
  | (?<![\w.+-])[\w.+-]{{1,64}}@[\w-]{{1,63}}(?:\.[\w-]{{1,63}}){{1,5}}
  | (?<![\w/.:~])(?:~|\.{{1,2}})?(?:/[\w.-]{{1,80}}){{2,30}}
  | \x1b\[[\d;]{{0,30}}[A-Za-z]
  | (?P<entity>(?:&\#?\w{{2,8}};[^\W_]{{0,40}}){{1,9}})
)"""

_NAME = r"[A-Za-z_$][\w.$]{0,80}"
_CODE_LINE = rf"""
    ^[ \t]{{0,80}}+(?:
        (?:async[ ])?(?:def|function|fn|func)[ ]{_NAME}[ ]?\(.*
      | class[ ]\w+(?:\(.{{0,200}}\))?[ ]?[:{{][ ]*
      | import[ ][\w.]+(?:[ ]as[ ]\w+|(?:,[ ][\w.]+)*);? | from[ ][\w.]+[ ]import[ ].*
      | \#include[ ].* | \#!/.* | \$[ ][a-z].* | >>>[ ].*
      | (?:(?:const|let|var|int|float|auto)[ ])?{_NAME}(?:\[.{{1,40}}\])?[ ]?[-+*/:]?=(?![)(=])
        (?![^"'\n]{{0,200}}[a-z]{{2}}[ ][a-z]{{2,20}}[ ][a-z]{{2}})(?=.*?[\d(\[{{"'._]).+
      | (?:await[ ]|raise[ ]|throw[ ]new[ ])?{_NAME}\(.*\);?
      | (?:if|elif|for|while|with|except)[ ](?=.*?[(\[=<>]).*:
      | (?:if|for|while|switch)[ ]?\(.*[;{{}}]
      | (?:else|try|finally|except(?:[ ]\w+)?): | return(?:[ ]\S+(?:[ ][-+*/%<>=]+[ ]\S+)*)?
      | SELECT[ ].{{1,500}}[ ]FROM[ ].*
      | (?:INSERT[ ]INTO|DELETE[ ]FROM|(?:CREATE|DROP|ALTER)[ ]TABLE|UPDATE[ ]\w+[ ]SET)[ ].*
      | Traceback[ ]\(most.* | File[ ]".{{1,300}}",[ ]line[ ]\d.* | at[ ]{_NAME}[ ]?\(.*\)
      | [\w.]{{1,80}}(?:Error|Exception):[ ].*
      | [\[{{][\[{{ ]{{0,9}}"[^"\n]{{0,200}}"[ ]?[:,].*[\]}}],? | \[[\d,. -]+\]
      | "[^"\n]{{1,200}}":[ ]?(?:".*"|[\w.-]+|\[.*),?
      | (?=.*+(?<=[{{;}}\s]))  # spares a line of prose three searches
        (?:.*[^:;=\s][ ]?\{{ | .*\w[)\]"']{{1,9}}; | .*\{{[^{{}}\n;]{{0,200}};[ ]?\}})
      | (?![(;)]+[ ]*$)[\[\]{{}}(),;]+
    )[ \t\r]{{0,80}}$
"""


@functools.cache
def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.VERBOSE | re.MULTILINE)


def blank_markup(text: str) -> str:
    """The same length as `text`, so offsets hold; the same object where nothing is blanked."""
    prose, holds = text, text.__contains__
    if holds("```") or holds("~~~"):
        prose = _blank_fences(prose)
    if holds('"') and (holds("{") or holds("[")):
        prose = _unwrap_json(prose)
    if any(map(holds, _INLINE_SIGNS)) or _ADDRESS.search(text):
        prose = _pattern(_INLINE).sub(_blank_inline, prose)
    if any(map(holds, _CODE_SIGNS)):
        prose = _pattern(_CODE_LINE).sub(_blank_line, prose)
    return text if prose == text else prose


def _blank_inline(match: re.Match[str]) -> str:
    kept = html.unescape(match[0]) if match["entity"] else ""
    return kept.ljust(len(match[0]))


def _blank_line(match: re.Match[str]) -> str:
    return " " * len(match[0])


# Fenced code.

_FENCE = re.compile(r"`{3,}|~{3,}")
# What may follow an opening fence on its line: a language, and then attributes or a file's name.
_LANGUAGE = re.compile(
    r"[ ]?((?:[\w+#.-]{0,30}[\w+#])?)"
    r"(?:[ ]?\{[^\n`]{0,80}\}|[ ][\w-]{1,30}=[^\n`]{0,80}|[: ][\w./-]{1,80}\.\w{1,5})?[ \t\r]*\n"
)
_PLAIN_LANGUAGES = ("", "text", "txt", "plain", "plaintext", "md", "markdown")
_NOT_IN_PROSE = re.compile(r"[={}<>|\\]|\w[_(\[]\w?|;$| --?[a-z]|^(?:#|//|/\*|--|\$ |\t|  )")
_TWO_WORDS = re.compile(r"[^\W\d]{2}\W{0,3} \W{0,3}(?:[aI] )?[^\W\d]{2}")
_SENTENCE_END = re.compile(r"""[^\W\d][.!?\u2026]{1,3}["'\u201d)*]{0,3}(?: |$)""")


def _blank_fences(text: str) -> str:
    """A block with both its fences is code. After a lone fence, only what looks like code is."""
    marks = list(_FENCE.finditer(text))
    pieces, done, at = [], 0, 0
    while at < len(marks):
        mark = marks[at]
        at += 1
        if mark[0][0] == "~" and not _starts_line(text, mark.start()):
            continue
        # A longer fence, or one of the other kind, may hold fences as text.
        alike = (n for n in range(at, min(at + 50, len(marks))) if marks[n][0].startswith(mark[0]))
        following = next(alike, None)
        end = len(text) if following is None else marks[following].start()
        language = _LANGUAGE.match(text, mark.end())
        start = language.end() if language else mark.end()
        pieces += [text[done : mark.start()], " " * (start - mark.start())]
        if following is not None and _closes(text, mark, marks[following], bool(language)):
            done, at = marks[following].end(), following + 1
            body = text[start:end]
            is_json = not language or language[1].lower().startswith("json") or not language[1]
            is_kept = is_json and _JSON_START.match(body.lstrip())
            pieces += [_json_block(body, text) if is_kept else " " * len(body), " " * (done - end)]
        elif language:
            done = marks[at].start() if at < len(marks) else len(text)
            pieces.append(_unclosed_block(text[start:done], language[1].lower(), text))
        else:
            done = start
    return "".join([*pieces, text[done:]])


def _starts_line(text: str, at: int) -> bool:
    before = text[max(0, at - 20) : at].rstrip(" \t>")
    return not before or before.endswith("\n")


def _closes(text: str, mark: re.Match[str], following: re.Match[str], is_block: bool) -> bool:
    opens = _LANGUAGE.match(text, following.end())
    if opens and opens[1] and _starts_line(text, following.start()):
        return False
    if is_block and _starts_line(text, mark.start()):
        return True
    # Marks amid a sentence may be two mentions of a fence, with speech between them.
    between = text[mark.end() : following.start()]
    if is_block or not between.startswith((" ", ".", ",", "'", '"', ")")):
        return True
    return not _is_prose(between.strip().partition("\n")[0], strictly=False)


def _unclosed_block(body: str, language: str, whole: str) -> str:
    """Code that was cut off stays code, but a sentence after a forgotten fence is speech."""
    if language in ("", "json") and _JSON_START.match(body.lstrip()):
        return _json_block(body, whole)
    lines, in_comment = [], False
    for line in body.split("\n"):
        marks = sum(map(line.count, ('"""', "'''", "/*", "*/", "<!--", "-->")))
        strictly = language not in _PLAIN_LANGUAGES
        is_speech = not (in_comment or marks) and _is_prose(line.rstrip(), strictly=strictly)
        lines.append(line if is_speech else " " * len(line))
        in_comment ^= marks % 2 == 1
    return "\n".join(lines)


def _is_prose(line: str, *, strictly: bool) -> bool:
    if _NOT_IN_PROSE.search(line):
        return False
    is_sentence = bool(_SENTENCE_END.search(line))
    is_capitalised = line.lstrip("*")[:1].isupper() and not line.isupper()
    if strictly:
        return is_sentence and is_capitalised
    has_words = bool(_TWO_WORDS.search(line))
    return is_sentence or (has_words and (is_capitalised or line.count(" ") > 3))


# JSON. In a reply that is all JSON, every string of words is speech. In JSON that stands amid
# other text, which is more often an example, only what is under a key such as "answer" is.

_JSON_START = re.compile(r'(?:\[\s*){0,9}\{\s*"|(?:\[\s*){1,9}"')
_JSON_TOKEN = re.compile(
    r"""[\s,]*+(?:
        (?P<open>[\[{]) | (?P<close>[\]}])
      | -?\d[\d.eE+-]* | true | false | null | True | False | None
      | "(?P<string>(?:[^"\\]|\\.?|"(?!\s*+(?:[,:\]}]|\Z)))*+)(?:"(?P<key>\s*:)?|\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_SPEECH_KEY = re.compile(
    r"(?:answer|reply|response|message|text|content|speech|say|utterance|output)(?:_?to_?user)?$",
    re.IGNORECASE,
)
_REASONING_KEY = re.compile(r"reasoning|thoughts?$|thinking|scratchpad|monologue", re.IGNORECASE)
_ESCAPE = re.compile(r"(?:\\u[\da-fA-F]{4}[^\W_]{0,40}){1,40}|\\\\\\\"|\\.", re.DOTALL)
_LEAD_IN = 80  # characters round a block of JSON, as in "Here is my answer:"
_MOST_ENCODINGS = 3


def _json_block(body: str, whole: str) -> str:
    """What a fence holds. It is blank if it is not JSON after all."""
    start = len(body) - len(body.lstrip())
    words, end = _json_words(body, start, is_whole=len(whole) - len(body) < _LEAD_IN)
    if words is None:
        return " " * len(body)
    rest = body[end:]
    is_speech = _is_prose(rest.strip().partition("\n")[0], strictly=True)
    return " " * start + words + (rest if is_speech else " " * len(rest))


def _unwrap_json(text: str, encodings: int = 0) -> str:
    pieces, done, at = [], 0, 0
    first, last = len(text) - len(text.lstrip()), len(text.rstrip())
    while found := _JSON_START.search(text, at):
        start = found.start()
        # After `x = ` or `f(`, it is part of some code.
        if text[max(0, start - 3) : start].rstrip(" ").endswith(("=", "(")) or (
            found[0].rstrip('" \n\r\t').endswith("[") and start != first
        ):
            at = found.end()
            continue
        is_whole = start == first or (start < _LEAD_IN and text[last - 1] in "]}")
        words, at = _json_words(text, start, is_whole=is_whole, encodings=encodings)
        if words is not None:
            pieces += [text[done:start], words]
            done = at
    return "".join([*pieces, text[done:]])


def _json_words(
    text: str, start: int, *, is_whole: bool, encodings: int = 0
) -> tuple[str | None, int]:
    """The value at `start` with all but its speech blank, and where it ends. It may be cut off."""
    pieces, done, at = [], start, start
    key, parents = "", list[str]()
    while token := _JSON_TOKEN.match(text, at):
        at = token.end()
        # Whatever is under a key for reasoning, however deep, keeps that key.
        inherited = parents[-1] if parents and _REASONING_KEY.search(parents[-1]) else ""
        if token["open"]:
            parents.append(key)
        elif token["close"]:
            key = parents.pop()
            if not parents:
                break
        elif token["key"]:
            key = inherited or token["string"][-40:]
        elif token["string"] and _is_speech(token["string"], key, is_whole):
            words = _ESCAPE.sub(_unescaped, token["string"])
            if encodings < _MOST_ENCODINGS and _JSON_START.match(words.lstrip()):
                words = _unwrap_json(words, encodings + 1)
            elif "```" in words:
                words = _blank_fences(words)
            # Each string is on a line of its own, so that two are never one sentence.
            pieces += [" " * (token.start("string") - done - 1), "\n", words]
            done = token.end("string")
    else:
        if len(text) - at > _LEAD_IN or len(text[at:].split()) > 1:
            return None, max(at, start + 1)
        at = len(text)
    return "".join([*pieces, " " * (at - done)]), at


def _is_speech(value: str, key: str, is_whole: bool) -> bool:
    if _REASONING_KEY.search(key):
        return False
    if _SPEECH_KEY.search(key):
        return True
    return is_whole and bool(" " in value.strip() or _SENTENCE_END.search(value))


def _unescaped(match: re.Match[str]) -> str:
    """The space that an escape leaves over goes where it splits no word."""
    escape = match[0]
    if escape.startswith("\\u") and len(escape) > 2:
        return str(json.loads(f'"{escape}"')).ljust(len(escape))
    if escape == '\\"' and not match.string[match.end() : match.end() + 1].isalnum():
        return '" '
    letters = {"n": "\n", "r": " ", "t": " ", "b": " ", "f": " "}
    return (letters.get(escape[1], escape[1]) if len(escape) == 2 else '\\"').rjust(len(escape))
