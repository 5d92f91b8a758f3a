"""Parse a bash script into commands, branches, loops and functions. Words stay unexpanded."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from espsched.utils.errors import ConfigError

PLACEHOLDER = re.compile(r"<\w(?:[^<>\n]{0,100}[^<>\s])?>")
"""What an example script leaves for its user to fill in, as in `<path to data>`."""
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^\]]*\])?(\+?)=(.*)", re.S)

_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"\d{0,3}(?:<<<|<<-?|>>|[<>]&|&>>?|>\||[<>](?!\())")
_OPERATOR = re.compile(r";;&?|;&|&&|\|\||\|&|[;&|)\n]|\((?!\()")
_TEST = re.compile(r"\[\[\s.{0,2000}?\]\]", re.S)
_CLOSERS = {'"': '"', "`": "`", "$(": ")", "${": "}", "(": ")", "<(": ")", ">(": ")"}
_SEPARATORS = ("\n", ";", "&", "|", "|&")
_CASE_ENDS = (";;", ";;&", ";&", "esac")


@dataclass
class Token:
    text: str
    line: int
    is_word: bool = True
    items: list["Token"] | None = None
    """The elements, if the word assigns an array."""
    body: str | None = None
    """The here-document, if the word is its delimiter."""


@dataclass
class Simple:
    words: list[Token] = field(default_factory=list)
    redirections: dict[str, Token] = field(default_factory=dict)


class If(NamedTuple):
    """Also `a && b`, and `a || b`."""

    condition: list["Node"]
    then: list["Node"]
    otherwise: list["Node"]


class Case(NamedTuple):
    subject: Token
    options: list[tuple[list[Token], list["Node"]]]


class Loop(NamedTuple):
    variable: str | None
    values: list[Token]
    body: list["Node"]


class Group(NamedTuple):
    body: list["Node"]
    is_subshell: bool = False


class Function(NamedTuple):
    name: str
    body: "Node"


Node = Simple | If | Case | Loop | Group | Function


class ShellSyntaxError(ConfigError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def end_of_part(text: str, start: int, quoted: bool = False) -> int:
    """Return where the part of a word at `start` ends: a character, a quote or a substitution."""
    if text[start] == "\\":
        return start + 2
    if text[start] == "'" and not quoted:
        return text.index("'", start + 1) + 1
    opener = next((mark for mark in _CLOSERS if text.startswith(mark, start)), None)
    if opener is None or (quoted and opener[0] not in "$`"):
        return start + 1
    position = start + len(opener)
    while text[position] != _CLOSERS[opener]:
        position = end_of_part(text, position, quoted=opener in ('"', "`"))
    return position + 1


def _end_of_word(text: str, position: int) -> int:
    if text.startswith("((", position):
        return end_of_part(text, position)
    while position < len(text):
        if whole := PLACEHOLDER.match(text, position) or _TEST.match(text, position):
            position = whole.end()
        elif text[position] in " \t\n;&|()<>" and not text.startswith(("<(", ">("), position):
            break
        else:
            position = end_of_part(text, position)
    return position


def _tokens(text: str, line: int) -> list[Token]:
    tokens: list[Token] = []
    delimiters: list[Token] = []
    position = counted = 0
    while (position := _BLANK.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        mark = _REDIRECTION.match(text, position) or _OPERATOR.match(text, position)
        mark = None if PLACEHOLDER.match(text, position) else mark
        try:
            end = mark.end() if mark else _end_of_word(text, position)
        except (IndexError, ValueError):
            raise ShellSyntaxError(line, "a quote or a bracket is never closed") from None
        token, position = Token(text[position:end], line, not mark), end
        if token.is_word and tokens and tokens[-1].text in ("<<", "<<-"):
            delimiters.append(token)
        tokens.append(token)
        while token.text == "\n" and delimiters:
            delimiter = delimiters.pop(0)
            name = re.escape(re.sub(r"""['"\\]""", "", delimiter.text))
            last = re.compile(rf"^\t*{name}$|\Z", re.M).search(text, position)
            assert last is not None
            delimiter.body, position = text[position : last.start()], last.end()
    return [*tokens, Token("", line, False)]


def parse(text: str, first_line: int = 1) -> list[Node]:
    return _Parser(_tokens(text, first_line)).block("")


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens[::-1]

    @property
    def next(self) -> Token:
        return self.tokens[-1]

    def take(self) -> Token:
        if len(self.tokens) == 1:
            raise ShellSyntaxError(self.next.line, "the script ends inside a command or a block")
        return self.tokens.pop()

    def skip(self, *texts: str) -> None:
        while self.next.text in texts:
            self.take()

    def words_until(self, *ends: str) -> list[Token]:
        """Return the words before one of `ends`, which is taken too."""
        words = []
        while (token := self.take()).text not in ends:
            words += [token] * token.is_word
        return words

    def block(self, *ends: str) -> list[Node]:
        """Return the commands before one of `ends`, which is left."""
        nodes: list[Node] = []
        self.skip(*_SEPARATORS)
        while self.next.text not in ends:
            nodes += self.chain()
            self.skip(*_SEPARATORS)
        return nodes

    def closed_block(self, end: str) -> list[Node]:
        nodes = self.block(end)
        self.take()
        return nodes

    def chain(self) -> list[Node]:
        nodes = self.conjunction()
        while self.next.text == "||":
            self.skip("||", "\n")
            nodes = [If(nodes, [], [self.command()])]
            if self.next.text == "&&":
                self.skip("&&", "\n")
                nodes = [If(nodes, self.conjunction(), [])]
        return nodes

    def conjunction(self) -> list[Node]:
        """Nest `a && b && c` to the right, so that `c` sees what `b` has set."""
        first = self.command()
        if self.next.text != "&&":
            return [first]
        self.skip("&&", "\n")
        return [If([first], self.conjunction(), [])]

    def command(self) -> Node:
        self.skip("time")
        if self.next.text == "!":
            self.take()
            return Group([self.command()])  # Its outcome counts as unknown.
        first = self.next
        if first.text in ("if", "case", "for", "select", "while", "until", "{", "(", "function"):
            return self.compound(self.take().text)
        if not first.is_word and not _REDIRECTION.fullmatch(first.text):
            raise ShellSyntaxError(self.take().line, f"{first.text!r} stands where no command ends")
        return self.simple()

    def simple(self) -> Node:
        command = Simple()
        while self.next.is_word or _REDIRECTION.fullmatch(self.next.text):
            token = self.take()
            if not token.is_word:
                command.redirections[token.text] = self.take()
                continue
            if self.next.text == "(":
                self.take()
                token.items = self.words_until(")")
                if not token.items and not ASSIGNMENT.match(token.text):
                    self.skip("\n")
                    return Function(token.text, self.command())
            command.words.append(token)
        return command

    def compound(self, keyword: str) -> Node:
        if keyword == "{":
            return Group(self.closed_block("}"))
        if keyword == "(":
            return Group(self.closed_block(")"), is_subshell=True)
        if keyword == "function":
            name = self.take().text
            self.skip("(", ")", "\n")
            return Function(name, self.command())
        if keyword == "if":
            return self.conditional()
        if keyword == "case":
            return self.cases()
        if keyword in ("while", "until"):
            return Loop(None, [], self.closed_block("do") + self.closed_block("done"))
        name, values = self.take().text, self.words_until(";", "\n", "do")
        self.skip("\n", "do")
        return Loop(name, values[1:], self.closed_block("done"))

    def conditional(self) -> Node:
        condition, then = self.closed_block("then"), self.block("elif", "else", "fi")
        keyword = self.take().text
        otherwise = [self.conditional()] if keyword == "elif" else []
        otherwise += self.closed_block("fi") if keyword == "else" else []
        return If(condition, then, otherwise)

    def cases(self) -> Node:
        subject, options = self.take(), []
        self.skip("\n", "in")
        while self.next.text != "esac":
            options.append((self.words_until(")"), self.block(*_CASE_ENDS)))
            self.skip("\n", *_CASE_ENDS[:-1])
        self.take()
        return Case(subject, options)
