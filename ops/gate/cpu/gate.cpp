// Each thread takes one contiguous part of the result, and hands it to the inner loop in pieces.
#include "ops/gate/cpu/gate.h"

#include <algorithm>
#include <cstddef>

#include "ops/common/cpu/reader.h"
#include "ops/common/cpu/threads.h"
#include "ops/common/integers.h"

namespace hotops::ops::gate::cpu {
namespace {

void run_part(const GateProblem& problem, GateKernel* kernel, Range part) {
  const int inputs = input_count(problem.gate);
  const int size = size_of(problem.inputs[0].dtype);
  Reader readers[] = {Reader(problem.inputs[0]), Reader(problem.inputs[1]),
                      Reader(problem.inputs[2])};
  GateArrays piece;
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

void gate(const GateProblem& problem) { gate(problem, HOTOPS_FOR_ISA(chosen_isa(), gate_kernel)); }

void gate(const GateProblem& problem, ChooseGateKernel* choose) {
  constexpr int64_t kAlignment = 32;  // Parts start on a cache line of the result.
  GateKernel* kernel = choose(problem.gate, problem.inputs[0].dtype);
  const int threads = threads_for(problem.count);
  on_threads(threads, [&](int thread) {
    const auto [begin, end] = Range{0, ceil_div(problem.count, kAlignment)}.part(thread, threads);
    run_part(problem, kernel, {begin * kAlignment, std::min(end * kAlignment, problem.count)});
  });
}

}  // namespace hotops::ops::gate::cpu
