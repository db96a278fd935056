"""Blank out what is not speech: code, links and tags. Every repeat is bounded, to stay linear."""

import functools
import html
import re

# Ordinary messages have none of these, and skip the slower patterns.
_INLINE_SIGNS = ("`", "<", "/", "&", "~~~", "www.", "](", "\x1b")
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
    ^[ ]{{0,12}}(?P<fence>```|~~~)[^`\n]*\n(?s:.*?)(?:(?P=fence)|\Z)
  | ```(?s:.*?)(?:```|\Z)
  | (?<![\w`])`[^`\n]{{1,300}}`
  | <(?P<block>script|style|pre|code|think)\b[^<>]{{0,300}}>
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
  | (?P<entity>&\#?\w{{2,8}};)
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
