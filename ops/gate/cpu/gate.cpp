// Each thread takes one contiguous part of the result, and hands it to the inner loop in pieces.
#include "ops/gate/cpu/gate.h"

#include <algorithm>
#include <cstddef>

#include "ops/common/cpu/reader.h"
#include "ops/common/cpu/threads.h"
#include "ops/common/integers.h"

namespace hotops::ops::gate::cpu {
namespace {

using ops::cpu::Range;
using ops::cpu::Reader;

void run_part(const Problem& problem, Kernel* kernel, Range part) {
  const int inputs = input_count(problem.gate);
  const int size = size_of(problem.inputs[0].dtype);
  Reader readers[] = {Reader(problem.inputs[0]), Reader(problem.inputs[1]),
                      Reader(problem.inputs[2])};
  Arrays piece;
  for (int64_t start = part.begin; start < part.end; start += piece.count) {
    piece.count = std::min(Reader::kCapacity, part.end - start);
    for (int i = 0; i < inputs; ++i) piece.count = readers[i].best_count(start, piece.count);
    for (int i = 0; i < inputs; ++i) piece.inputs[i] = readers[i].read(start, piece.count);
    for (int i = 0; i < result_count(problem.gate); ++i) {
      piece.results[i] = static_cast<std::byte*>(problem.results[i]) + start * size;
    }
    kernel(piece, problem.beta);
  }
}

}  // namespace

void gate(const Problem& problem) {
  gate(problem, HOTOPS_FOR_ISA(ops::cpu::chosen_isa(), gate_kernel));
}

void gate(const Problem& problem, ChooseKernel* choose) {
  constexpr int64_t kAlignment = 32;  // Parts start on a cache line of the result.
  Kernel* kernel = choose(problem.gate, problem.inputs[0].dtype);
  const int threads = ops::cpu::threads_for(problem.count);
  ops::cpu::on_threads(threads, [&](int thread) {
    const auto [begin, end] = Range{0, ceil_div(problem.count, kAlignment)}.part(thread, threads);
    run_part(problem, kernel, {begin * kAlignment, std::min(end * kAlignment, problem.count)});
  });
}

}  // namespace hotops::ops::gate::cpu
