"""What both grammars need beside sly: errors that stop it, linear lists, and the tokens that may come next."""

from collections.abc import Iterable, Sequence
from typing import Any

from sly import Parser


class UnexpectedToken(Exception):
    """A syntax error at the token that begins at `index` in the text. sly's default is to skip text and go on."""

    def __init__(self, index: int) -> None:
        self.index = index


def appended(p: Any) -> list[Any]:
    """The value of `items : item | items ... item`. Appending in place keeps long lists linear."""
    items: list[Any] = p[0] if len(p) > 1 else []
    items.append(p[len(p) - 1])
    return items


def is_acceptable(grammar: type[Parser], states: Sequence[int], kind: str) -> bool:
    """Whether a token of this type may follow, when the parser's stack has these states."""
    return _shift(grammar, list(states), kind)


def acceptable_after(grammar: type[Parser], types: Iterable[str]) -> set[str]:
    """The token types that may follow these. One state's row of an LALR table would name too many or too few."""
    states = [0]
    for kind in types:
        _shift(grammar, states, kind)
    return {kind for kind in grammar._lrtable.lr_action[states[-1]] if is_acceptable(grammar, states, kind)}


def _shift(grammar: type[Parser], states: list[int], kind: str) -> bool:
    table = grammar._lrtable
    while (action := table.lr_action[states[-1]].get(kind)) and action < 0:
        rule = grammar._grammar.Productions[-action]
        del states[len(states) - rule.len :]
        states.append(table.lr_goto[states[-1]][rule.name])
    if action:
        states.append(action)
    return bool(action)
