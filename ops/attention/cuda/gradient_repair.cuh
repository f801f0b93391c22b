// After the sweeps, the guard judges each head of keys with its heads of queries. What it refuses
// is computed again in FP64 from the inputs alone, softmax included. Almost always nothing is
// refused, and these kernels end at once.
#pragma once

#include <cstdint>

#include "ops/attention/cuda/exact.cuh"
#include "ops/attention/cuda/gradient_sweep.cuh"

namespace hotops::ops::attention::cuda {

inline constexpr int kRepairWarps = 4;
inline constexpr int kRepairThreads = kRepairWarps * kWarpSize;

struct ExactNotes {
  double top;
  double inverse_total;
  double mean;
};

struct Repairs {
  bool* refused;      ///< (batch, head of keys)
  ExactNotes* notes;  ///< (batch, head, query)
};

/// For a whole warp.
__device__ inline bool refuses(const Tallies& tallies, int64_t head_index) {
  Tally sum;
  for (int i = threadIdx.x % kWarpSize; i < tallies.per_head; i += kWarpSize) {
    const Tally tally = tallies.data[head_index * tallies.per_head + i];
    sum.harm += tally.harm;
    sum.witness += tally.witness;
  }
  return sum.over_lanes(1).refuses();
}

/// For a whole warp.
__device__ inline bool has_few_contested(const Problem& p, int64_t head_index) {
  int count = 0;
  bool has_huge = false;
#pragma unroll 8
  for (int query = threadIdx.x % kWarpSize; query < p.queries; query += kWarpSize) {
    const Statistics row = p.statistics[head_index * p.queries + query];
    count += is_contested(row.inverse_total);
    has_huge |= is_huge(row.shift);
  }
  count = __reduce_add_sync(kAllLanes, count);
  return __any_sync(kAllLanes, has_huge) && count > 0 && are_few(count, p.queries);
}

/// A block for each head of keys, and a warp for each kind of tally.
__global__ void __launch_bounds__(kRepairThreads)
    judge_kernel(const __grid_constant__ Problem p, const Findings findings,
                 const Repairs repairs) {
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  const int warp = threadIdx.x / kWarpSize;
  bool refused = false;
  const int64_t first_head = int64_t{blockIdx.x} * p.group;
  if (warp < 2) {
    for (int i = 0; i < p.group; ++i)
      refused |= refuses(warp == 0 ? findings.of_queries : findings.of_scores, first_head + i);
  } else if (findings.gradients.key.data) {
    refused = refuses(warp == 2 ? findings.of_keys : findings.of_values, blockIdx.x);
  }
  for (int i = warp; i < p.group; i += kRepairWarps)
    refused |= has_few_contested(p, first_head + i);
  refused = __syncthreads_or(refused);
  if (threadIdx.x == 0) repairs.refused[blockIdx.x] = refused;
}

/// Blocks that differ in y share one head's rows.
__device__ inline int first_repaired_row() {
  return (blockIdx.y * kRepairWarps + threadIdx.x / kWarpSize) * exact::kRows;
}
__device__ inline int repaired_row_stride() { return gridDim.y * kRepairWarps * exact::kRows; }

__global__ void __launch_bounds__(kRepairThreads)
    repair_queries_kernel(const __grid_constant__ Problem p, const GradientProblem gradients,
                          const Repairs repairs) {
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  if (!repairs.refused[blockIdx.x / p.group]) return;
  const int batch = blockIdx.x / p.heads;
  const int head = blockIdx.x % p.heads;
  const exact::Matrix of_result(gradients.of_result, batch, head, p.queries, p.value_size);
  for (int first = first_repaired_row(); first < p.queries; first += repaired_row_stride()) {
    const exact::QueryRows rows(p, batch, head, first);
    exact::Softmax softmax;
    double sum = 0;
    for (int key = 0; key < rows.end(); key += exact::kRows) {
      exact::Pair weights = rows.scores(key);
      sum *= softmax.weigh(weights);
      const exact::Pair slopes = exact::dots(of_result, first, rows.values, key);
      sum += weights.of[0] * slopes.of[0] + weights.of[1] * slopes.of[1];
    }
    const double inverse_total = softmax.inverse_total();
    const ExactNotes notes{softmax.top(), inverse_total, row_sum(sum) * inverse_total};

    exact::Sums<kLargestHeadSize> sums;
    for (int key = 0; key < rows.end(); key += exact::kRows) {
      exact::Pair items = rows.scores(key);
      const exact::Pair slopes = exact::dots(of_result, first, rows.values, key);
      for (int e = 0; e < 2; ++e)
        items.of[e] = exp(items.of[e] - notes.top) * (slopes.of[e] - notes.mean);
      sums.add(items, rows.keys, key);
    }
    sums.scale(inverse_total * p.scale);
    if (const int query = first + exact::lane_row(); query < p.queries) {
      sums.store(gradients.query.row(batch, head, query), p.key_size);
      if (own_column() == 0) repairs.notes[int64_t{blockIdx.x} * p.queries + query] = notes;
    }
    __syncwarp();
  }
}

__global__ void __launch_bounds__(kRepairThreads)
    repair_keys_kernel(const __grid_constant__ Problem p, const GradientProblem gradients,
                       const Repairs repairs) {
  cudaGridDependencySynchronize();
  if (!repairs.refused[blockIdx.x]) return;
  const int batch = blockIdx.x / p.key_heads();
  const int key_head = blockIdx.x % p.key_heads();
  const exact::Matrix keys(p.key, batch, key_head, p.keys, p.key_size);
  const exact::Matrix values(p.value, batch, key_head, p.keys, p.value_size);
  for (int first = first_repaired_row(); first < p.keys; first += repaired_row_stride()) {
    const int key = first + exact::lane_row();
    exact::Sums<kLargestHeadSize> of_keys;
    exact::Sums<kLargestHeadSize> of_values;
    for (int head = key_head * p.group; head < (key_head + 1) * p.group; ++head) {
      const exact::Matrix queries(p.query, batch, head, p.queries, p.key_size);
      const exact::Matrix of_result(gradients.of_result, batch, head, p.queries, p.value_size);
      for (int first_query = p.causal ? first : 0; first_query < p.queries;
           first_query += exact::kRows) {
        exact::Pair weights = exact::dots(keys, first, queries, first_query);
        exact::Pair slopes = exact::dots(values, first, of_result, first_query);
        for (int e = 0; e < 2; ++e) {
          const int query = first_query + own_column() + e;
          const ExactNotes notes =
              query < p.queries ? repairs.notes[p.head_index(batch, head) * p.queries + query]
                                : ExactNotes{};
          const double score = exact::score_of(p, batch, head, query, key, weights.of[e]);
          weights.of[e] = exp(score - notes.top) * notes.inverse_total;
          slopes.of[e] = weights.of[e] * (slopes.of[e] - notes.mean);
        }
        __syncwarp();
        of_keys.add(slopes, queries, first_query);
        of_values.add(weights, of_result, first_query);
      }
    }
    of_keys.scale(p.scale);
    if (key < p.keys) {
      of_keys.store(gradients.key.row(batch, key_head, key), p.key_size);
      of_values.store(gradients.value.row(batch, key_head, key), p.value_size);
    }
    __syncwarp();
  }
}

}  // namespace hotops::ops::attention::cuda
