"""Holds the rewritten model against the original, on each set of arguments."""

import bisect
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from .._fx import Rewrite
from .arguments import ArgumentSet
from .errors import InputError, ModelError, counted, listing
from .measure import Call, Measurement, find_reach, time_calls
from .models import Source
from .options import Options
from .reference import Exactness, Original, Reference
from .trial import FIRST_CALL, Conditions, Trial, repeated_call
from .values import Difference, lies_within


@dataclass
class Rewritten:
    as_written: Source
    rewrites: list[Rewrite]
    partly: Callable[[int], Source]
    """The original with only its first so many rewrites, neither saved nor compiled."""
    operators: list[str]
    """Those of ours that a call is expected to reach."""
    compiled_convolutions: bool
    """Whether compiling rewrote any. `rewrites` and `partly` lack those."""


@dataclass
class Finding:
    difference: Difference
    verdict: str
    argument_set: int
    exactness: Exactness | None = None


@dataclass
class Verification:
    device: torch.device
    argument_sets: list[str]
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failure: str = ""
    """Why the rewritten model must not be used; empty if nothing speaks against it."""
    fault: Rewrite | None = None
    """The first rewrite with which the failure shows."""
    timing: Measurement | None = None
    reach: Measurement | None = None

    @property
    def verified(self) -> bool:
        verdicts = {finding.verdict for finding in self.findings} - {"ignored"}
        return not self.failure and bool(verdicts) and "varies" not in verdicts


class Verifier:
    def __init__(
        self,
        original: Original,
        rewritten: Rewritten,
        options: Options,
        progress: Callable[[str], None],
    ) -> None:
        self._original, self._rewritten = original, rewritten
        self._options, self._progress = options, progress
        self._known_ignores: set[str] = set()

    def run(self, sets: list[ArgumentSet], device: torch.device) -> Verification:
        """Raises ModelError if the original does."""
        result = self._result = Verification(device, [one.name for one in sets])
        seed = self._options.seed + 1  # as the driver seeds a model
        used = [self._check(i, Conditions(one, device, seed)) for i, one in enumerate(sets)]
        self._refuse_unknown_ignores()
        if not result.failure and not self._options.compile:  # A package has no gradients.
            self._check_with_gradients(used[0])
        is_changed = self._rewritten.rewrites or self._options.compile
        # Timing comes first, because profiling leaves later GPU launches slower.
        if not result.failure and is_changed and self._options.iters != 0 and not used[0].once:
            self._time(used[0])
        if not result.failure:
            self._profile(used)
        if result.timing and result.timing.fields["slower"]:
            self._note(f"with these inputs, the result is slower than the original on {device}")
        return result

    def _note(self, *notes: str) -> None:
        self._result.notes += [note for note in notes if note and note not in self._result.notes]

    def _check(self, index: int, conditions: Conditions) -> Conditions:
        """Returns the conditions under which the original could be run."""
        has_others = len(self._result.argument_sets) > 1
        where = f" on {conditions.arguments.name}" if has_others else ""
        self._progress(f"running the original{where}")
        try:
            reference = Reference(self._original, conditions, self._options, self._progress)
        except ModelError as error:
            raise ModelError(f"{conditions.arguments.name}: {error}") from None
        self._note(*reference.notes)
        self._known_ignores |= {
            ignored
            for ignored in self._options.ignore
            if any(lies_within(name, ignored) for name in reference.trial.values)
        }
        if self._options.compile and any(n.startswith("state.") for n in reference.trial.changed):
            self._note(
                "the model changes its state, which a package hides, so that was checked only "
                "through the results of later calls"
            )
        self._compare(reference, index, where)
        return reference.conditions

    def _check_with_gradients(self, conditions: Conditions) -> None:
        """With gradients on, stock and our operators take other paths."""
        self._progress("running the original outside inference mode")
        conditions = dataclasses.replace(conditions, once=True, inference_mode=False)
        try:
            reference = Reference(self._original, conditions, self._options, self._progress)
        except ModelError as error:
            return self._note(
                f"the original fails outside inference mode ({error}), so the models were not "
                "compared there"
            )
        self._compare(reference, 0, " outside inference mode")

    def _compare(self, reference: Reference, index: int, where: str) -> None:
        self._progress(f"running the rewritten model{where}")
        try:
            trial = Trial(self._rewritten.as_written, reference.conditions)
        except ModelError as error:
            return self._fail(f"the rewritten model fails{where} ({error})", reference, None)
        for difference in trial.against(reference.trial):
            # The report has these values already, from another call.
            of_first_call = difference.name.startswith(FIRST_CALL)
            if of_first_call and self._result.failure:
                continue
            judgement = reference.judge(difference, trial)
            if judgement.verdict == "differs":
                self._fail(_describe(difference) + where, reference, difference.name)
            elif of_first_call or not reference.conditions.inference_mode:
                continue
            finding = Finding(difference, judgement.verdict, index)
            # The verdict does not rest on the run in TF32, whose error would excuse too much.
            has_tf32 = self._result.device.type == "cuda"
            if self._options.fp32 and has_tf32 and lies_within(difference.name, "output"):
                finding.exactness = reference.exactness(difference.name, trial)
                is_fp32 = getattr(trial.values.get(difference.name), "dtype", None) == torch.float32
                if is_fp32 and not finding.exactness:
                    self._note("some errors against float64 could not be measured")
            self._result.findings.append(finding)
            self._note(judgement.remark)

    def _fail(self, failure: str, reference: Reference, value: str | None) -> None:
        """Bisects over the rewrites for the first with which `value` differs, or a call raises."""
        if self._result.failure:
            return
        rewrites = self._rewritten.rewrites

        def is_wrong_after(count: int) -> bool:
            self._progress(
                f"looking for the fault: trying {count} of {counted(len(rewrites), 'rewrite')}"
            )
            try:
                trial = Trial(self._rewritten.partly(count), reference.conditions)
            except ModelError:
                return True
            return any(
                one.name == value and reference.judge(one, trial).verdict == "differs"
                for one in trial.against(reference.trial)
            )

        count = bisect.bisect_left(range(len(rewrites) + 1), True, key=is_wrong_after)
        if count == 0:
            blame = "no pass is at fault: it shows with no rewrite at all"
        elif count > len(rewrites) and self._rewritten.compiled_convolutions:
            blame = (
                "the rewritten program passes until it is compiled, which also rewrites its "
                "convolutions; try --skip conv"
            )
        elif count > len(rewrites):
            step = "compiled" if self._options.compile else "saved"
            blame = f"no pass is at fault: the rewritten program passes until it is {step}"
        else:
            fault = self._result.fault = rewrites[count - 1]
            blame = (
                f"the pass at fault is {fault.pass_name}, and the first rewrite that shows it is "
                f'"{fault.pattern}"{f" in {fault.module}" if fault.module else ""}'
                f"{f' at {fault.source}' if fault.source else ''}"
            )
        self._result.failure = f"{failure}; {blame}"

    def _refuse_unknown_ignores(self) -> None:
        for ignored in self._options.ignore:
            if ignored not in self._known_ignores:
                names = sorted({finding.difference.name for finding in self._result.findings})
                raise InputError(
                    f"there is no '{ignored}' to ignore; the values are {listing(names)}"
                )

    def _time(self, conditions: Conditions) -> None:
        self._progress("timing")
        before = repeated_call(self._original.as_saved, conditions)
        after = repeated_call(self._rewritten.as_written, conditions)
        try:
            self._result.timing = time_calls(before, after, conditions.device, self._options.iters)
        except ModelError as error:
            try:  # A model that fills a cache can be called only so often.
                before()
            except ModelError:
                return self._note(f"the model could not be timed ({error})")
            self._result.failure = (
                f"the rewritten model fails after more calls, and the original does not ({error})"
            )

    def _profile(self, used: list[Conditions]) -> None:
        def prepare(index: int) -> Call:
            call = repeated_call(self._rewritten.as_written, used[index])
            if not used[index].once:
                call()  # A first call has costs of its own.
            return call

        self._progress("profiling")
        try:
            reach = find_reach(prepare, len(used), used[0].device, self._rewritten.operators)
        except ModelError as error:
            return self._note(f"the model could not be profiled ({error})")
        self._result.reach = reach
        self._note(*reach.notes)


def _describe(difference: Difference) -> str:
    size = f"by up to {difference.max_error:.3g} in values up to {difference.max_reference:.3g}"
    return f"{difference.name} differs from the original's ({difference.mismatch or size})"
