"""What a server does to an operator: threads, streams, graph capture, a full GPU, long runs."""

import ctypes
import gc
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from torch.utils._pytree import tree_leaves

from families import FAMILIES, calls, each_operator, route_of
from records import gradients_of
from watching import taking

pytestmark = pytest.mark.usefixtures("forced_kernels")
LARGE = [call for family in FAMILIES for call in family.large]
each_large_call = pytest.mark.parametrize("call", LARGE, ids=str)


def on_gpu(call, seed=0):
    return call.inputs("cuda", torch.float32, seed=seed)


def forward_and_backward(call, inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    results = tree_leaves(call.ours(*leaves))
    return [*(y.detach() for y in results), *gradients_of(results, leaves, torch.detach)]


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("call", calls() + LARGE, ids=str)
@pytest.mark.gpu
def test_the_calls_of_this_file_take_our_kernels_forward_and_backward(call):
    inputs = on_gpu(call)
    with taking(route_of(call, inputs)):
        forward_and_backward(call, inputs)


@each_large_call
def test_eight_threads_at_once_get_the_bits_of_one(call, device):
    if device == "cpu":  # An eighth of each size is enough there.
        call = replace(call, shapes=[[n // 8 or n for n in shape] for shape in call.shapes])
    inputs = [call.inputs(device, torch.float32, seed=seed) for seed in range(2)]
    barrier = threading.Barrier(8)

    def work(index):
        barrier.wait()
        return forward_and_backward(call, inputs[index % 2])

    with ThreadPoolExecutor(8) as pool:
        expected = [pool.submit(forward_and_backward, call, x).result() for x in inputs]
        for index, results in enumerate(pool.map(work, range(8))):
            assert_same_bits(results, expected[index % 2])


@pytest.mark.gpu
@each_large_call
def test_work_goes_to_the_current_stream(call):
    sources = [on_gpu(call, seed) for seed in range(4)]
    expected = [call.ours(*inputs) for inputs in sources]
    buffers = [[torch.zeros_like(x) for x in inputs] for inputs in sources]
    torch.cuda.synchronize()
    results = []
    for inputs, source in zip(buffers, sources, strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)  # A launch on any other stream would read the zeros.
            torch._foreach_copy_(inputs, source)
            results.append(call.ours(*inputs))
    torch.cuda.synchronize()
    assert_same_bits(results, expected)


@pytest.mark.gpu
@each_large_call
def test_a_captured_graph_replays_on_new_input(call):
    """Capture also fails on any host synchronisation, or memory from outside the allocator."""
    inputs, graph = on_gpu(call), torch.cuda.CUDAGraph()
    forward_and_backward(call, inputs)
    with torch.cuda.graph(graph):
        results = [call.ours(*inputs), *forward_and_backward(call, inputs)]
    for seed in (1, 2, 3):
        torch._foreach_copy_(inputs, on_gpu(call, seed))
        graph.replay()
        assert_same_bits(results, [call.ours(*inputs), *forward_and_backward(call, inputs)])


@pytest.mark.gpu
@each_large_call
def test_a_crowded_gpu_gives_the_same_bits(call):
    """Blocks that wait for others must finish when only some of them fit on the chip."""
    inputs, crowd = on_gpu(call), torch.ones(4096, 4096, device="cuda")
    expected = call.ours(*inputs)
    rivals = [torch.cuda.Stream(priority=-1) for _ in range(2)]
    streams = [torch.cuda.Stream() for _ in range(3)]
    torch.cuda.synchronize()
    results = []
    for _ in range(5):
        for stream in rivals:
            with torch.cuda.stream(stream):
                (crowd @ crowd).sin_()
        for stream in streams:
            with torch.cuda.stream(stream):
                results.append(call.ours(*inputs))
    torch.cuda.synchronize()
    assert_same_bits(results, [expected] * len(results))


@each_operator
def test_out_of_memory_raises_and_the_next_call_works(call, device):
    inputs = call.inputs(device, torch.float32)
    expected = call.ours(*inputs)
    # A view of a few bytes, whose result would take more than any address space.
    huge = inputs[0].expand(2**54, *inputs[0].shape)
    error = torch.OutOfMemoryError if device == "cuda" else RuntimeError
    with pytest.raises(error, match=r"out of memory|can't allocate memory"):
        call.ours(huge, *inputs[1:])
    assert_same_bits(call.ours(*inputs), expected)


@pytest.mark.gpu
@each_large_call
def test_running_out_of_memory_at_any_allocation_leaks_nothing(call):
    """The limit rises from nothing until the call fits, so the scratch fails too."""
    inputs = on_gpu(call)
    expected = call.ours(*inputs)
    total = torch.cuda.get_device_properties().total_memory
    gc.collect()
    torch.cuda.empty_cache()
    reserved, allocated = torch.cuda.memory_reserved(), torch.cuda.memory_allocated()
    try:
        for megabytes in range(0, 1024, 2):
            torch.cuda.set_per_process_memory_fraction((reserved + megabytes * 2**20) / total)
            try:
                result = call.ours(*inputs)
                break
            except torch.OutOfMemoryError:
                pass
            assert torch.cuda.memory_allocated() == allocated
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_same_bits(result, expected)


def heap_bytes():
    class Mallinfo2(ctypes.Structure):
        _fields_ = [("fields", ctypes.c_size_t * 10)]

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Mallinfo2
    gc.collect()
    fields = mallinfo2().fields
    return fields[4] + fields[7]  # Mapped blocks, and used bytes of the arenas.


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
def test_100_000_calls_leak_nothing(device):
    """One call in ten runs its backward pass, and one builds a graph that is never used."""
    cases = [(call, call.inputs(device, torch.float32)) for call in calls()]

    def memory_after(count):
        for call, inputs in cases:
            leaves = [x.detach().requires_grad_() for x in inputs]
            for _ in range(math.ceil(count / len(cases) / 10)):
                forward_and_backward(call, inputs)
                for arguments in [leaves] + [inputs] * 8:
                    call.ours(*arguments)
        if device == "cpu":
            return heap_bytes(), 0
        torch.cuda.synchronize()
        return heap_bytes(), torch.cuda.memory_allocated()

    heap, gpu = memory_after(5_000)
    heap_after, gpu_after = memory_after(100_000)
    assert gpu_after == gpu
    # The smallest block is 32 bytes. This is under what a leak in one operator's backward takes.
    assert heap_after - heap < 30 * 100_000 / len(cases) / 10
