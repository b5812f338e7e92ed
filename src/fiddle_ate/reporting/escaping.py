"""Escaping of user text, such as column names and labels, for each output format."""

import re
import unicodedata

from fiddle_ate.runtime.terminal import escape_for_terminal

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")

_GREEK_LETTER_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu "
    "xi pi rho sigma tau phi chi psi omega"
)
_LATEX_REPLACEMENTS = {
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    **{symbol: "{" + symbol + "}" for symbol in "[]*"},  # any of these would be read as an argument of \\
    **{symbol: f"${symbol}$" for symbol in "<>|"},
    **{
        unicodedata.lookup(f"GREEK SMALL LETTER {name.upper().replace('MBD', 'MD')}"): f"$\\{name}$"
        for name in _GREEK_LETTER_NAMES.split()
    },
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "\N{GREATER-THAN OR EQUAL TO}": r"$\geq$",
    "\N{LESS-THAN OR EQUAL TO}": r"$\leq$",
    "\N{GREEK CAPITAL LETTER DELTA}": r"$\Delta$",
    "\N{MINUS SIGN}": "$-$",
}
# Without a package, pdfLaTeX supports these accents on Latin letters, and these symbols.
_LATEX_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
_LATIN_EXTENDED_A_END = "\u017f"
_LATEX_SYMBOLS = "ßæÆøØœŒłŁ£€°±µ²³§\xd7\u2013\u2014\u2018\u2019\u201c\u201d\u2026"


def escape_markdown(text: str) -> str:
    """Escape inline Markdown syntax and control characters."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_for_terminal(text))


def escape_spreadsheet(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    text = escape_for_terminal(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, which delimit mathtext in Matplotlib."""
    return escape_for_terminal(text).replace("$", r"\$")


def escape_latex(text: str) -> str:
    """Escape text so that it compiles without any package, and prevent dash ligatures."""
    normalized = unicodedata.normalize("NFC", escape_for_terminal(text))
    return "".join(map(_escape_latex_character, normalized)).replace("--", "-{}-")


def _escape_latex_character(character: str) -> str:
    if character in _LATEX_REPLACEMENTS:
        return _LATEX_REPLACEMENTS[character]
    base, *accents = list(unicodedata.normalize("NFD", character))
    if character.isascii() or character in _LATEX_SYMBOLS:
        return character
    is_latin = character <= _LATIN_EXTENDED_A_END and base.isascii()
    if is_latin and len(accents) == 1 and accents[0] in _LATEX_ACCENTS:
        return character
    # XeLaTeX and LuaLaTeX support any script. pdfLaTeX would fail, so it prints the code point.
    return rf"\ifdefined\Umathchar {character}\else(U+{ord(character):04X})\fi{{}}"
