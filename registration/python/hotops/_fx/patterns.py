"""What the rules' patterns are written with, on top of Inductor's pattern matcher.

A pattern that is used twice must match the same node both times. In a match, `nodes` are the steps
that the replacement stands for, and `args` are the nodes of constants, which others may use too.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch._inductor.pattern_matcher import (
    FailedMatch,
    Ignored,
    KeywordArg,
    Match,
    MatchContext,
    PatternExpr,
)
from torch.fx import Node

from .nodes import (
    arguments,
    constant,
    defaults_of,
    is_plain,
    is_reshape,
    name_of,
    reshapes_before,
    same_sizes,
    value,
)

Pattern = PatternExpr
Roots = Collection[str] | None  # The names that a match's last step may have. None for any.


class _Custom(PatternExpr):
    def __init__(self, test: Callable[[Any, Match], bool], roots: Roots = None) -> None:
        super().__init__()
        self.test, self.roots = test, roots

    def _match(self, node: Any, ctx: MatchContext) -> Match | FailedMatch:
        match = Match(ctx, self)
        return match if self.test(node, match) else FailedMatch("no match")


def roots_of(*choices: Any) -> Roots:
    """Lets a search pass over most of a graph's nodes at a glance."""
    each = [getattr(choice, "roots", None) for choice in choices]
    return None if None in each else {name for roots in each for name in roots or ()}


def _take(match: Match, pattern: Any, argument: Any) -> bool:
    """Adds what `pattern` finds in `argument` to the match. A plain value must equal it."""
    if isinstance(pattern, list):
        return isinstance(argument, list | tuple) and _take_all(match, pattern, argument)
    if not isinstance(pattern, PatternExpr):
        return not isinstance(argument, Node) and argument == pattern
    found = match.ctx.match(pattern, argument)
    if isinstance(found, Match):
        match.extend(found)
    return bool(found)


def _take_all(match: Match, patterns: Sequence[Any], given: Sequence[Any]) -> bool:
    """Takes all or none, so that another way can be tried."""
    bound, trial = dict(match.ctx.pattern_to_node), Match(match.ctx, match.pattern)
    pairs = zip(patterns, given, strict=False)
    if len(patterns) == len(given) and all(_take(trial, *pair) for pair in pairs):
        match.extend(trial)
        return True
    match.ctx.pattern_to_node = bound
    return False


def _step(node: Any, match: Match, names: Sequence[str]) -> Any:
    """The node if it has one of these names, past any copies and views that keep its shape."""
    is_root = _ROOT not in match.ctx.pattern_to_node
    while name_of(node) not in names:
        if is_root or not is_reshape(node):
            return None
        if not same_sizes(value(node).shape, value(node.args[0]).shape):
            return None
        match.nodes.append(node)
        node = node.args[0]
    match.nodes.append(node)
    match.ctx.pattern_to_node.setdefault(_ROOT, node)
    return node


_ROOT = Ignored()  # Bound once a first step has matched.


def anything() -> Pattern:
    return Ignored()


def argument(name: str) -> Pattern:
    """Anything, which the rule gets under this name."""
    return KeywordArg(name)


def named(name: str, pattern: Any) -> Pattern:
    def test(node: Any, match: Match) -> bool:
        match.kwargs[name] = node
        return _take(match, pattern, node)

    return _Custom(test, roots_of(pattern))


def tensor(name: str) -> Pattern:
    return named(name, _Custom(lambda node, _: is_plain(value(node))))


def number(expected: float | None = None, *, name: str | None = None) -> Pattern:
    """A constant: `expected` to the digits that FP32 holds, or any. The rule gets it as `name`."""

    def test(node: Any, match: Match) -> bool:
        known = constant(node)
        if not known or not (expected is None or math.isclose(known[0], expected, rel_tol=1e-7)):
            return False
        match.args += known[1]
        if name:
            match.kwargs[name] = known[0]
        return True

    return _Custom(test)


def either(*choices: Any) -> Pattern:
    def test(node: Any, match: Match) -> bool:
        return any(_take_all(match, [one], [node]) for one in choices)

    return _Custom(test, roots_of(*choices))


def op(
    names: str | Sequence[str], *leading: Any, commutes: bool = False, **options: Any
) -> Pattern:
    """A call, in place or not. Arguments that are not given here must have their defaults."""
    names = [names] if isinstance(names, str) else names

    def test(node: Any, match: Match) -> bool:
        if not (node := _step(node, match, names)):
            return False
        given = arguments(node)
        rest = [*defaults_of(node.target).items()][len(leading) :]
        patterns = [*leading, *(options.get(name, default) for name, default in rest)]
        found = list(given.values())
        orders = [found, [found[1], found[0], *found[2:]]] if commutes else [found]
        return any(_take_all(match, patterns, order) for order in orders)

    return _Custom(test, names)


def item(pattern: Pattern, index: int = 0) -> Pattern:
    """One of the results of a call that has several."""

    def test(node: Any, match: Match) -> bool:
        node = _step(node, match, ["getitem"])
        return node is not None and _take_all(match, [index, pattern], node.args[::-1])

    return _Custom(test, ["getitem"])


def call_of(names: Sequence[str], first: Any) -> Pattern:
    """A call with this first argument, and any others."""

    def test(node: Any, match: Match) -> bool:
        node = _step(node, match, names)
        return node is not None and _take(match, first, node.args[0])

    return _Custom(test, names)


def times(left: Any, right: Any) -> Pattern:
    return op("mul", left, right, commutes=True)


def plus(left: Any, right: Any) -> Pattern:
    return op("add", left, right, commutes=True)


def reshaped(pattern: Pattern) -> Pattern:
    """`pattern`, after any number of reshapes."""

    def test(node: Any, match: Match) -> bool:
        *reshapes, source = reshapes_before(node)
        match.nodes += reshapes
        return _take(match, pattern, source)

    return _Custom(test)
