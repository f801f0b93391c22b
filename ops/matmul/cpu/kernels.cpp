// Compiled once per instruction set.
#include "ops/matmul/cpu/kernels.h"

#include <utility>

#include "ops/common/cpu/activate.h"

namespace hotops::ops::matmul::cpu::HOTOPS_ISA {
namespace {

using namespace ops::cpu::HOTOPS_ISA;

constexpr int kWidth = kLanes<float>;

/// Four floats from each of several places that are `pitch` apart, side by side.
template <int kCount = kWidth>
Vec<float, kCount> load_quads(const float* from, int64_t pitch) {
  if constexpr (kCount == 4) {
    return load<Vec<float, 4>>(from);
  } else {
    const auto low = load_quads<kCount / 2>(from, pitch);
    const auto high = load_quads<kCount / 2>(from + kCount / 8 * pitch, pitch);
    return [=]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return __builtin_shufflevector(low, high, kLane...);
    }(std::make_integer_sequence<int, kCount>{});
  }
}

/// In each quad, takes turns between the lower halves of a and b, or between their upper halves.
template <int kHalf>
Floats interleave(Floats a, Floats b) {
  return [=]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(
        a, b, (kLane % 2 * kWidth + kLane / 4 * 4 + 2 * kHalf + kLane % 4 / 2)...);
  }(std::make_integer_sequence<int, kWidth>{});
}

/// Makes four rows of one vector each, from columns that are contiguous and `stride` apart. No
/// shuffle leaves its quad, since those that do are slower.
void transpose(const float* from, int64_t stride, float* to, int64_t pitch) {
  Floats in[4];
  for (int i = 0; i < 4; ++i) in[i] = load_quads(from + i * stride, 4 * stride);
  const Floats even_low = interleave<0>(in[0], in[2]), odd_low = interleave<0>(in[1], in[3]);
  const Floats even_high = interleave<1>(in[0], in[2]), odd_high = interleave<1>(in[1], in[3]);
  store(to, interleave<0>(even_low, odd_low));
  store(to + pitch, interleave<1>(even_low, odd_low));
  store(to + 2 * pitch, interleave<0>(even_high, odd_high));
  store(to + 3 * pitch, interleave<1>(even_high, odd_high));
}

[[gnu::flatten]] void pack(split::Matrix<const float> from, int64_t rows, int64_t columns,
                           float* to, int64_t pitch) {
  if (from.column_stride == 1) {
    for (int64_t row = 0; row < rows; ++row, from.data += from.row_stride, to += pitch) {
      for_each_vector<float>(columns, [=](int64_t i, auto count) {
        write(to + i, read<float>(from.data + i, count), count);
      });
    }
    return;
  }
  const int64_t stride = from.column_stride;
  for (int64_t first = 0; first < columns; first += kWidth) {
    const int64_t end = first + kWidth < columns ? first + kWidth : columns;
    int64_t row = 0;
    for (; end - first == kWidth && row + 4 <= rows; row += 4)
      transpose(from.data + first * stride + row, stride, to + row * pitch + first, pitch);
    for (; row < rows; ++row)
      for (int64_t i = first; i < end; ++i) to[row * pitch + i] = from.data[i * stride + row];
  }
}

[[gnu::flatten]] void finish(const Output& output) {
  with_activation(output.epilogue.activation, [&](auto activate) {
    const Output out = output;  // No store can change a copy, so it stays in registers.
    const Epilogue& epilogue = out.epilogue;
    for (int64_t row = 0; row < out.rows; ++row) {
      for_each_vector<float>(out.columns, [&](int64_t i, auto count) {
        const int64_t at = row * out.pitch + i;
        Floats v = read<float>(out.sums + row * out.sums_pitch + i, count);
        if (out.continues) v += read<float>(out.c + at, count);
        if (epilogue.bias) v += read<float>(epilogue.bias + i, count);
        v = activate(v);
        if (epilogue.factor) v *= read<float>(epilogue.factor + at, count);
        if (epilogue.residual) v += read<float>(epilogue.residual + at, count);
        write(out.c + at, v, count);
      });
    }
  });
}

}  // namespace

Kernels product_kernels() { return {kWidth, pack, multiply, finish}; }

}  // namespace hotops::ops::matmul::cpu::HOTOPS_ISA
