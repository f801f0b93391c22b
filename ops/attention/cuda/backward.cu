// The backward pass: notes on each query, the sweeps, and repair.
#include <algorithm>
#include <cfloat>
#include <utility>

#include "ops/attention/cuda/attention.h"
#include "ops/attention/cuda/gradient_repair.cuh"
#include "ops/attention/cuda/packing.cuh"

namespace hotops::ops::attention::cuda {
namespace {

constexpr int kThreadsPerQuery = 4;

/// A block for each tile of queries. The weighted mean of G @ v.T is the dot product of G with the
/// result.
__global__ void __launch_bounds__(kTileRows* kThreadsPerQuery)
    notes_kernel(const __grid_constant__ Problem p, const Input of_result, QueryNotes* all_notes) {
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  const int head_index = blockIdx.x / p.query_tiles();
  const int batch = head_index / p.heads;
  const int head = head_index % p.heads;
  const int row = threadIdx.x / kThreadsPerQuery;
  const int query = blockIdx.x % p.query_tiles() * kTileRows + row;
  const exact::Matrix results(p.result, batch, head, p.queries, p.value_size);
  const exact::Matrix gradients(of_result, batch, head, p.queries, p.value_size);
  double mean = 0;
#pragma unroll 4
  for (int first = 0; first < p.value_size; first += 4 * kThreadsPerQuery) {
    const auto a = results.read<float4>(query, first + 2 * own_column());
    const auto b = gradients.read<float4>(query, first + 2 * own_column());
    mean += double{a.x} * b.x + double{a.y} * b.y + double{a.z} * b.z + double{a.w} * b.w;
  }
  mean = row_sum(mean);
  if (own_column() != 0) return;
  const Statistics statistics = query < p.queries
                                    ? p.statistics[int64_t{head_index} * p.queries + query]
                                    : Statistics{FLT_MAX, 0};
  QueryNotes& notes = all_notes[blockIdx.x];
  notes.shift[row] = statistics.shift;
  notes.inverse_total[row] = statistics.inverse_total;
  notes.mean[row] = static_cast<float>(mean);
}

/// Shares out the scratch. With no memory, it only counts.
class Scratch {
 public:
  Scratch(const Problem& p, void* memory) : memory_(static_cast<char*>(memory)) {
    const int64_t heads = int64_t{p.batches} * p.heads;
    packed = take<char>(std::max(packed_bytes(p, true), packed_bytes(p, false)));
    summary = MaskSummary(p, take<uint8_t>(MaskSummary(p, nullptr).bytes()));
    notes = take<QueryNotes>(heads * p.query_tiles());
    findings.of_queries = take_tallies(heads, p.queries);
    findings.of_scores = take_tallies(heads, p.queries);
    findings.of_keys = take_tallies(heads / p.group, p.keys);
    findings.of_values = take_tallies(heads / p.group, p.keys);
    findings.again = take<uint8_t>(heads * findings.of_queries.per_head);
    repairs.refused = take<bool>(heads / p.group);
    repairs.notes = take<ExactNotes>(heads * p.queries);
  }

  int64_t bytes = 0;
  void* packed;
  MaskSummary summary;
  QueryNotes* notes;
  Findings findings{};
  Repairs repairs{};

 private:
  template <class T>
  T* take(int64_t count) {
    auto* const first = memory_ ? reinterpret_cast<T*>(memory_ + bytes) : nullptr;
    bytes += round_up(count * sizeof(T), alignof(Tally));
    return first;
  }

  Tallies take_tallies(int64_t heads, int rows) {
    const int per_head = ceil_div<int>(rows, kBlockRows) * Tallies::kPerBlock;
    return {take<Tally>(heads * per_head), per_head};
  }

  char* memory_;
};

template <int kSize>
cudaError_t sweep_queries(Sweep sweep, const Scratch& scratch, const Gpu& gpu,
                          cudaStream_t stream) {
  using Queries = GradientSweep<kSize, Goal::kQueries>;
  sweep.packed = packed_bytes(sweep.problem, /*holds_queries=*/true) > 0 ? scratch.packed : nullptr;
  if (const auto error = pack<typename Queries::S>(sweep, stream)) return error;
  if (const auto error = launch_sweep<Queries>(sweep, gpu, stream, scratch.findings)) return error;
  static_assert(Tallies::kPerBlock == sizeof(*sweep.chosen));
  sweep.chosen = reinterpret_cast<const uint64_t*>(scratch.findings.again);
  return launch_sweep<Queries>(sweep, gpu, stream, scratch.findings);
}

template <int kSize>
cudaError_t sweep_keys(Sweep sweep, const Scratch& scratch, const Gpu& gpu, cudaStream_t stream) {
  constexpr bool kGivesBoth = kSize <= 64;  // Otherwise there are no registers for two gradients.
  using Keys = GradientSweep<kSize, kGivesBoth ? Goal::kKeysAndValues : Goal::kKeys>;
  std::swap(sweep.held, sweep.streamed);
  sweep.packed =
      packed_bytes(sweep.problem, /*holds_queries=*/false) > 0 ? scratch.packed : nullptr;
  if (const auto error = pack<typename Keys::S>(sweep, stream)) return error;
  if constexpr (!kGivesBoth) {
    if (const auto error =
            launch_sweep<GradientSweep<kSize, Goal::kValues>>(sweep, gpu, stream, scratch.findings))
      return error;
  }
  return launch_sweep<Keys>(sweep, gpu, stream, scratch.findings);
}

cudaError_t repair(const Problem& p, const Scratch& scratch, const Gpu& gpu, cudaStream_t stream) {
  const GradientProblem& gradients = scratch.findings.gradients;
  // Enough blocks for one refused head to be quick, and few enough to be quick with none.
  const auto shape = [&](int heads, int rows) {
    const int parts = std::clamp(8 * gpu.sm_count / (p.batches * heads), 4, gpu.sm_count);
    return sm90::Launch{
        .grid = dim3(p.batches * heads,
                     std::min(parts, ceil_div<int>(rows, kRepairWarps * exact::kRows))),
        .threads = kRepairThreads};
  };
  if (const auto error = sm90::launch(judge_kernel, shape(p.key_heads(), 1), stream, p,
                                      scratch.findings, scratch.repairs))
    return error;
  if (const auto error = sm90::launch(repair_queries_kernel, shape(p.heads, p.queries), stream, p,
                                      gradients, scratch.repairs))
    return error;
  if (!gradients.key.data) return cudaSuccess;
  return sm90::launch(repair_keys_kernel, shape(p.key_heads(), p.keys), stream, p, gradients,
                      scratch.repairs);
}

}  // namespace

int64_t backward_scratch_bytes(const Problem& problem) { return Scratch(problem, nullptr).bytes; }

cudaError_t backward(const Problem& p, const GradientProblem& gradients, const Gpu& gpu,
                     void* memory, cudaStream_t stream) {
  Scratch scratch(p, memory);
  scratch.findings.gradients = gradients;
  const sm90::Launch tiles{.grid = p.batches * p.heads * p.query_tiles(),
                           .threads = kTileRows * kThreadsPerQuery};
  if (const auto error =
          sm90::launch(notes_kernel, tiles, stream, p, gradients.of_result, scratch.notes))
    return error;
  if (const auto error = summarize(p, scratch.summary, stream)) return error;

  Sweep sweep{};
  sweep.problem = p;
  sweep.summary = scratch.summary;
  sweep.notes = scratch.notes;
  if (const auto error = sweep.held[0].describe(p.query, p.batches, p.heads, p.queries, p.key_size))
    return error;
  if (const auto error =
          sweep.held[1].describe(gradients.of_result, p.batches, p.heads, p.queries, p.value_size))
    return error;
  if (const auto error = describe_keys_and_values(p, sweep.streamed)) return error;
  return with_head_size(p, [&](auto size) {
    if (const auto error = sweep_queries<size()>(sweep, scratch, gpu, stream)) return error;
    if (gradients.key.data) {
      if (const auto error = sweep_keys<size()>(sweep, scratch, gpu, stream)) return error;
    }
    return repair(p, scratch, gpu, stream);
  });
}

}  // namespace hotops::ops::attention::cuda
