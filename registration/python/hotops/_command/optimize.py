"""Rewrites a program, checks the saved result, and only then gives it its name."""

import functools
import os
from collections.abc import Callable

import torch
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from .._fx import chosen_passes, inductor_options, rewrite_program
from .arguments import argument_sets
from .atomic_file import AtomicFile
from .errors import InputError, ModelError, cause
from .models import Source, instance_in_float64, instance_of_package, instance_of_program
from .options import Options
from .reading import load_program
from .reference import Original
from .report import Report
from .verifier import Rewritten, Verification, Verifier
from .writing import add_to_package, save_package, save_program, with_record


def optimize(options: Options, file: AtomicFile, progress: Callable[[str], None]) -> Report:
    progress(f"loading {os.path.basename(options.model)}")
    program, extra_files = _load(options)
    device = _device_of(program)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    sets = argument_sets(program, options.inputs)
    if options.compile and not program.example_inputs:
        if not sets:
            raise InputError(
                f"{options.model}: has no example inputs to compile for; give --inputs"
            )
        program.example_inputs = sets[0].arguments

    progress("rewriting")
    rewrite = functools.partial(
        rewrite_program, program, options.only, options.skip, for_inductor=options.compile
    )
    try:
        optimized, rewrites = rewrite()
    except Exception as error:
        raise ModelError(f"the program cannot be rewritten ({cause(error)})") from None
    if options.fp32 and not options.compile:
        _forbid_tf32_in_convolutions(optimized)
    reported = list(rewrites)
    if options.compile:
        progress("compiling")
        passes = chosen_passes(options.only, options.skip)
        settings = inductor_options(passes, {}, is_inference=True, on_convolutions=reported.extend)
        save_package(optimized, file, settings)
        add_to_package(with_record(extra_files, reported), file)
    else:
        progress("saving")
        save_program(optimized, with_record(extra_files, rewrites), file)

    progress("loading the rewritten model")
    written = _load_written(file.staged, options.compile, device)
    if sets:
        original = Original(
            as_saved=lambda: instance_of_program(program),
            in_float64=lambda: instance_in_float64(_load(options)[0]),
        )
        rewritten = Rewritten(
            written,
            rewrites,
            partly=lambda count: lambda: instance_of_program(rewrite(limit=count)[0]),
            # Compiling takes some of our operators apart, so their names are never called.
            operators=[] if options.compile else _our_operators(optimized),
            compiled_convolutions=len(reported) > len(rewrites),
        )
        result = Verifier(original, rewritten, options, progress).run(sets, device)
    else:
        note = "the file has no example inputs, and no --inputs were given, so nothing was verified"
        result = Verification(device, [], notes=[note])
    if options.fp32 and options.compile:
        result.notes.append("--fp32 held for this check; the package does not record it")
    elif options.fp32:
        result.notes.append(
            "--fp32 turned TF32 off in the file's rewritten convolutions; other operators follow "
            "the settings of the process that loads it"
        )
    if not options.output.endswith(".pt2"):
        result.notes.append(f"{options.output} is a .pt2 archive, and torch expects that ending")
    if not result.failure:
        file.commit()
    return Report(options, reported, result)


def _forbid_tf32_in_convolutions(program: ExportedProgram) -> None:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for conv in torch.ops.hotops.conv.default, torch.ops.hotops.conv_block.default:
                for node in module.graph.find_nodes(op="call_function", target=conv):
                    node.update_kwarg("allow_tf32", False)
            module.recompile()


def _load(options: Options) -> tuple[ExportedProgram, dict[str, str]]:
    program, extra_files = load_program(options.model)
    if options.device is not None and _devices_of(program) != {options.device}:
        program = move_to_device_pass(program, options.device)
    return program, extra_files


def _load_written(path: str, is_package: bool, device: torch.device) -> Source:
    try:
        if is_package:
            source: Source = functools.partial(instance_of_package, path, device)
        else:
            source = functools.partial(instance_of_program, load_program(path)[0])
        source()
    except Exception as error:
        reason = cause(error).removeprefix(f"{path}: ")  # That name would tell the user nothing.
        raise ModelError(f"the rewritten model does not load ({reason})") from None
    return source


def _devices_of(program: ExportedProgram) -> set[torch.device]:
    values = pytree.tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    return {value.device for value in values if isinstance(value, torch.Tensor)}


def _device_of(program: ExportedProgram) -> torch.device:
    """A program for a GPU may keep some tensors on the CPU."""
    devices = _devices_of(program) - {torch.device("cpu")}
    if any(device.type != "cuda" for device in devices) or len(devices) > 1:
        raise InputError(
            f"the program uses {', '.join(sorted(map(str, devices)))}; it can be verified only "
            "with its weights, on the CPU or one CUDA device"
        )
    return next(iter(devices), torch.device("cpu"))


def _our_operators(program: ExportedProgram) -> list[str]:
    return [
        node.target.name().partition(".")[0]
        for module in program.graph_module.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "hotops"
    ]
