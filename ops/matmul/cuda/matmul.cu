// The kernels of ops/split, for strided operands and an epilogue that adds a bias and a residual.

#include "ops/matmul/cuda/matmul.h"

#include "ops/split/product.cuh"
#include "ops/split/strided.cuh"

namespace hotops::ops::matmul::cuda {
namespace {

struct LinearEpilogue {
  explicit LinearEpilogue(const Problem& p)
      : results{.parts = {}, .seams = p.seams},
        activation(p.activation),
        residual{p.residual, p.n, 1},
        has_terms(p.residual != nullptr) {
    for (int part = 0; part < split::kMaxParts; ++part) {
      results.parts[part] = p.parts[part].c;
      biases[part] = p.parts[part].bias;
      has_terms |= biases[part].data != nullptr;
    }
  }

  /// A bias varies by column, but by row in a transposed problem.
  __device__ bool has_row_terms() const { return biases[0].row_stride != 0; }

  __device__ float bias_at(int row, int column) const {
    const Matrix<const float>& bias = biases[results.seams.part_of(column)];
    return bias.data ? bias(row, results.seams.index_of(column)) : 0.0F;
  }

  __device__ float column_term(int column) const {
    return has_row_terms() ? 0.0F : bias_at(0, column);
  }

  template <std::floating_point Sum>
  __device__ Sum add_terms(Sum sum, split::Place place) const {
    sum += bias_at(place.row, place.column);
    return residual.data ? sum + residual(place.row, place.column) : sum;
  }

  template <int kColumns>
  __device__ void add_terms(const split::WarpSums<kColumns>& sums) const {
    if (has_row_terms()) {
      const float terms[] = {biases[0](sums.row(0).row, 0), biases[0](sums.row(1).row, 0)};
      return sums.map([&](float sum, int h, float) { return sum + terms[h]; });
    }
    sums.map([](float sum, int, float term) { return sum + term; });
    if (residual.data) sums.add(residual);
  }

  __device__ void prefetch(split::Place first, int rows, int columns) const {
    if (!residual.data) return;
    const float* row = &residual(first.row, first.column);
#pragma unroll 1
    for (; rows > 0; --rows, row += residual.row_stride) sm90::prefetch_run_to_l2(row, columns * 4);
  }

  split::Results results;
  Activation activation;
  Matrix<const float> biases[split::kMaxParts];
  Matrix<const float> residual;
  bool has_terms;
};

split::JoinedSource columns_of_b(const Problem& p) {
  const float* const first = p.b.first.data;
  const auto data = [&](int part) { return part < p.seams.parts() ? p.parts[part].b : first; };
  return {p.b.transposed(), p.k, p.seams, {first, data(1), data(2)}};
}

template <bool kByRows>
cudaError_t run(const Problem& p, const split::Plan& plan, const Gpu& gpu, void* scratch,
                cudaStream_t stream) {
  split::StridedStream<kByRows> a_stream;
  if (const cudaError_t error = a_stream.describe(p.a, plan.shape)) return error;
  return split::run_products(plan, a_stream, split::StridedSource(p.a, p.k), columns_of_b(p),
                             LinearEpilogue(p), gpu, scratch, stream);
}

}  // namespace

cudaError_t matmul(const Problem& problem, const split::Plan& plan, const Gpu& gpu, void* scratch,
                   cudaStream_t stream) {
  const auto launch = problem.a.tma_reads_by_rows(problem.k) ? run<true> : run<false>;
  return launch(problem, plan, gpu, scratch, stream);
}

}  // namespace hotops::ops::matmul::cuda
