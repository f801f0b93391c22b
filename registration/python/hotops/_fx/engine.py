"""Applies rules to a graph of ATen operators.

A rule finds steps and says what stands for them. All else is decided here: whether the steps can
run as one, and where. A result keeps its dtype and shape, and its strides if they can be seen.
"""

import enum
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._inductor.pattern_matcher import Match
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from .effects import Effects, returned_views, written_by
from .nodes import (
    arguments,
    is_plain,
    name_of,
    parts_of,
    readers,
    same_kind,
    same_strides,
    set_value,
    value,
)
from .patterns import Pattern, roots_of
from .recorder import Recorder, UnrecordableError, on_examples
from .strides import consequences, laid_out_as
from .tidy import tidy

FP32 = (torch.float32,)
FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class Target(enum.Enum):
    """What will run the graph."""

    EAGER = enum.auto()  # PyTorch, call by call, with or without gradients.
    COMPILE = enum.auto()  # Inductor, with the gradients that the example values want.
    PACKAGE = enum.auto()  # Inductor, with no gradients but those that are in the graph.


class WithInductor(enum.Enum):
    """When a rule beats what Inductor makes of the steps, which fuses element-wise work itself."""

    NEVER = enum.auto()
    WITHOUT_GRADIENTS = enum.auto()  # Autograd would take the fused operator apart again.
    ALWAYS = enum.auto()
    # For Inductor's own spelling of a step. In a program that may train or run under autocast, the
    # same calls have other gradients and dtypes than that step.
    ONLY = enum.auto()


@dataclass(frozen=True)
class Rewrite:
    """One place that was rewritten. `module` and `source` are empty if the graph does not say."""

    pass_name: str
    pattern: str
    module: str
    source: str


@dataclass
class Fusion:
    """Steps, and the code that stands for them. It returns None to leave them after all."""

    results: list[Node]  # The last step, and any others that the code returns too.
    steps: list[Node]  # Nothing else may use these, unless they are results.
    shared: list[Node]  # Views and constants that were looked through. Others may use them.
    build: Callable[[Recorder], Any]


Finder = Callable[[Node, "Rewriter"], Fusion | None]


@dataclass(frozen=True)
class Rule:
    pass_name: str
    name: str
    find: Finder
    dtypes: Collection[torch.dtype] | None  # Those of a result that gains; None for any.
    with_inductor: WithInductor = WithInductor.NEVER
    # Whether its backward pass may read a tensor that the steps' does not.
    saves_more: bool = True


def matching(pattern: Pattern, build: Callable[..., Any]) -> Finder:
    """`build` gets the example values of what the pattern names."""

    roots = roots_of(pattern)

    def find(node: Node, _: "Rewriter") -> Fusion | None:
        match = pattern.match(node) if roots is None or name_of(node) in roots else None
        if not isinstance(match, Match):
            return None
        return Fusion([node], match.nodes, match.args, lambda use: build(**use(match.kwargs)))

    return find


def same_call(
    name: str, function: Callable[..., Any], applies: Callable[[Node], bool] = lambda _: True
) -> Finder:
    """Gives `function` the arguments of each call of the operator `name`."""

    def find(node: Node, _: "Rewriter") -> Fusion | None:
        if name_of(node) != name or not applies(node):
            return None
        given = list(arguments(node).values())
        if isinstance(value(node), torch.Tensor):
            return Fusion([node], [node], [], lambda use: function(*use(given)))
        items: list[Any] = sorted(filter(_is_live, node.users))

        def build(use: Recorder) -> list[torch.Tensor]:
            results = function(*use(given))
            return [results[item.args[1]] for item in items]

        return Fusion(items, [node, *items], [], build) if items else None

    return find


def _describe(rule: Rule, node: Node) -> Rewrite:
    modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    source = ":".join(lines[-1]) if lines else ""
    return Rewrite(rule.pass_name, rule.name, modules[-1] if modules else "", source)


@dataclass
class Rewriter:
    rules: Sequence[Rule]
    target: Target
    limit: int | None = None  # Stop after this many rewrites.
    allows_none: bool = True  # Whether an operator may return None for one of its tensors.
    made: list[Rewrite] = field(default_factory=list)
    effects: Effects = field(init=False)
    # Nodes that were found to need their strides. Asking again for each would take quadratic time.
    _pinned: set[Node] = field(init=False, default_factory=set)

    def rewrite_module(self, module: GraphModule) -> None:
        for part in parts_of(module):
            self.rewrite(part.graph)
            part.recompile()

    def rewrite(self, graph: Graph) -> None:
        self.effects = Effects(graph)
        tidy(graph, self.effects)
        unwanted = WithInductor.NEVER if self.uses_inductor else WithInductor.ONLY
        for rule in self.rules:
            if rule.with_inductor is unwanted:
                continue
            for node in graph.nodes:
                if len(self.made) == self.limit:
                    return
                fusion = rule.find(node, self) if self._may_gain(rule, node) else None
                if fusion and self._apply(rule, fusion):
                    self.made.append(_describe(rule, node))

    @property
    def uses_inductor(self) -> bool:
        return self.target is not Target.EAGER

    def may_be_contiguous(self, node: Node) -> bool:
        """Whether a node's result is not contiguous, and nothing could tell if it were."""
        example = value(node)
        with on_examples(example.fake_mode):
            contiguous = example.new_empty(example.shape)
        if node in self._pinned or same_strides(example, contiguous):
            return False
        return self._relaid(node, contiguous, []) is not None

    def may_want_gradients(self, example: torch.Tensor) -> bool:
        if self.target is Target.COMPILE:
            return example.requires_grad
        return self.target is Target.EAGER

    def _may_gain(self, rule: Rule, node: Node) -> bool:
        if not name_of(node):
            return False
        result = value(node)
        first = result[0] if isinstance(result, tuple | list) and result else result
        if not is_plain(first) or (rule.dtypes and first.dtype not in rule.dtypes):
            return False
        if not self.uses_inductor:
            return True
        if rule.with_inductor is WithInductor.WITHOUT_GRADIENTS and self.may_want_gradients(first):
            return False
        # Our products would be stock's then, only hidden from Inductor.
        is_tf32 = first.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
        return not (is_tf32 and rule.dtypes == FP32 and rule.pass_name != "conv")

    def _apply(self, rule: Rule, fusion: Fusion) -> bool:
        place = self._place_of(rule, fusion)
        if place is None:
            return False
        recorder = Recorder(place, fusion.results[0])
        try:
            replacements = self._record(fusion, recorder)
        except (UnrecordableError, RuntimeError, IndexError):
            replacements = None  # The replacement refuses inputs that the steps take.
        inputs = {x for node in recorder.added for x in node.all_input_nodes}
        if replacements is None or inputs & set(fusion.steps) or not all(x < place for x in inputs):
            recorder.undo()
            return False

        for node in recorder.added:
            self.effects.add(node)
        for old, new in zip(fusion.results, replacements, strict=True):
            self.effects.join(old, new)
            for check in old.users.keys() - readers(old):
                check.graph.erase_node(check)
            old.replace_all_uses_with(new)
        _erase_unused({*fusion.steps, *fusion.shared, *recorder.added})
        return True

    def _place_of(self, rule: Rule, fusion: Fusion) -> Node | None:
        """The node before which the steps can run as one, if they can."""
        inside, effects = {*fusion.steps, *fusion.shared}, self.effects
        going = {x for x in inside if x in fusion.steps or inside.issuperset(readers(x))}
        place = fusion.results[0]
        for step in fusion.steps:
            outside = [user for user in readers(step) if user not in going and _is_live(user)]
            if outside and step not in fusion.results:
                return None
            if written_by(step) and effects.is_seen_after(step):
                return None
            place = min([place, *outside])

        is_saved = rule.saves_more and self.may_want_gradients(value(fusion.results[0]))
        for node in inside:
            operands = [x for x in node.all_input_nodes if isinstance(value(x), torch.Tensor)]
            if not all(is_plain(value(x)) for x in operands):
                return None
            if operands and not effects.in_same_modes(node, place):
                return None
            for x in [*operands, node]:
                start, end = min(place, x if x in inside else node), max(place, node)
                is_watched = is_saved and not effects.keeps_its_version(x)
                if effects.is_written(x, start, None if is_watched else end, inside):
                    return None
        return place

    def _record(self, fusion: Fusion, recorder: Recorder) -> list[Node] | None:
        olds = [value(node) for node in fusion.results]
        with recorder.recording(olds[0].fake_mode):
            built = fusion.build(recorder)
        news = list(built) if isinstance(built, tuple | list) else [built]
        if built is None or not all(map(same_kind, olds, news)):
            return None
        parts = tree_leaves([value(node) for node in recorder.added])
        if not self.allows_none and any(part is None for part in parts):
            return None

        changed: dict[Node, Any] = {}
        for index, (node, old) in enumerate(zip(fusion.results, olds, strict=True)):
            later = self._relaid(node, news[index], fusion.steps)
            if later is None:
                with recorder.recording(old.fake_mode):
                    news[index] = laid_out_as(news[index], old)
                if not same_strides(news[index], old):
                    return None
            else:
                changed |= later
        replacements = recorder.node_of(news)
        for new, old, example in zip(replacements, olds, news, strict=True):
            set_value(new, example, like=old)
        for node, example in changed.items():
            set_value(node, example, like=value(node))
        return replacements

    def _relaid(self, node: Node, example: Any, skipped: list[Node]) -> dict[Node, Any] | None:
        """The example values that change with the node's strides. None if that could be noticed."""
        changed, noticed = consequences(node, example, skipped)
        if noticed or self._may_show_a_view(changed, skipped):
            self._pinned.update(noticed or changed)
            return None
        return changed

    def _may_show_a_view(self, changed: Collection[Node], skipped: list[Node]) -> bool:
        """Other strides can make a view of a `reshape` or a copy, which a write would show.

        The caller may write to a result, and see that in another or in the backward pass.
        """
        results = tree_leaves([value(x) for x in returned_views(changed)])
        return (
            len(results) > 1
            or any(map(self.may_want_gradients, results))
            or any(self.effects.is_written(x, x, None, skipped) for x in changed)
        )


def _is_live(node: Node) -> bool:
    return name_of(node) != "getitem" or bool(readers(node))


def _erase_unused(nodes: Iterable[Node]) -> None:
    for node in sorted(nodes, reverse=True):
        if node.op != "placeholder" and not any(map(_is_live, readers(node))):
            for user in list(node.users):
                node.graph.erase_node(user)
            node.graph.erase_node(node)
