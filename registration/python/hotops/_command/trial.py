"""Runs a fresh copy of a model on one set of arguments, and keeps what it returns or changes."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .arguments import Arguments, ArgumentSet
from .errors import ModelError, cause
from .models import Instance, Source
from .values import Difference, compare, flatten, is_identical

FIRST_CALL = "first_call."
CALLS = 3


class LaterCallError(ModelError):
    """The model raised, though not in its first call."""


@dataclass(frozen=True)
class Conditions:
    arguments: ArgumentSet
    device: torch.device
    seed: int
    once: bool = False
    """Whether the model is called once, and not `CALLS` times."""
    inference_mode: bool = True


def invoke(instance: Instance, arguments: Arguments, conditions: Conditions) -> Any:
    try:
        with torch.inference_mode(conditions.inference_mode):
            return instance.call(*arguments[0], **arguments[1])
    except Exception as error:
        raise ModelError(f"forward raised: {cause(error)}") from None


def repeated_call(source: Source, conditions: Conditions) -> Callable[[], Any]:
    """A call of a fresh copy of the model, on its own copy of the arguments."""
    arguments = copy.deepcopy(conditions.arguments.arguments)
    return functools.partial(invoke, source(), arguments, conditions)


class Trial:
    def __init__(self, source: Source, conditions: Conditions) -> None:
        self.conditions = conditions
        self.values: dict[str, Any] = {}
        self.changed: set[str] = set()
        """The outputs, and the arguments and state that are no longer as they were."""
        self.is_random = False

        instance = source()
        self.shows_state = instance.state is not None
        self._call(instance, "" if conditions.once else FIRST_CALL)
        if not conditions.once:
            try:
                for _ in range(CALLS - 2):
                    self._call(instance, None)
                self._call(instance, "")
            except ModelError as error:
                raise LaterCallError(error) from None
        self._add_changes("state", instance.state or {}, instance.saved_state)

    def against(self, reference: "Trial") -> list[Difference]:
        differences = []
        for name in reference.values | self.values:
            if name not in self.changed and name not in reference.changed:
                continue
            if name in self.values and name in reference.values:
                differences.append(compare(name, self.values[name], reference.values[name]))
            elif name in self.values:
                differences.append(Difference(name, "not in the reference"))
            elif self.shows_state or not name.startswith("state."):
                differences.append(Difference(name, "missing"))
        return sorted(differences, key=lambda one: one.name.startswith(FIRST_CALL))

    def _call(self, instance: Instance, prefix: str | None) -> None:
        """Keeps the values under names that start with `prefix`, unless that is None."""
        given = self.conditions.arguments
        arguments = copy.deepcopy(given.arguments)
        torch.manual_seed(self.conditions.seed)
        seeded = _generator_states(self.conditions.device)
        result = invoke(instance, arguments, self.conditions)
        self.is_random |= not all(
            map(torch.equal, seeded, _generator_states(self.conditions.device))
        )
        if prefix is None:
            return
        for name, value in flatten(result, prefix + "output"):
            self._add_changed(name, value)
        self._add_changes(prefix + "argument", given.named(arguments), given.named(given.arguments))

    def _add_changes(self, name: str, now: dict[str, Any], before: dict[str, Any]) -> None:
        earlier = dict(flatten(before, name))
        for part, value in flatten(now, name):
            if is_identical(value, earlier[part]):
                self.values[part] = earlier[part]  # It lets go of the copy.
            else:
                self._add_changed(part, value)

    def _add_changed(self, name: str, value: Any) -> None:
        while name in self.values:  # {"a.b": x, "a": {"b": y}} repeats a name.
            name += "'"
        self.values[name] = value.detach().clone() if isinstance(value, torch.Tensor) else value
        self.changed.add(name)


def _generator_states(device: torch.device) -> list[torch.Tensor]:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [torch.get_rng_state(), *on_gpu]
