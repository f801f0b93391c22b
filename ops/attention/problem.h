// One attention call, as the kernels see it. docs/attention.md defines the words.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/common/integers.h"

namespace hotops::ops::attention {

inline constexpr int kLargestHeadSize = 128;
inline constexpr int kTileRows = 64;
inline constexpr int kBlockRows = 2 * kTileRows;
/// Sizes and strides are multiples of this many floats, and so is the alignment.
inline constexpr int kAlignment = 4;
/// A mask's strides within one head are below this, so that offsets within a tile fit an int.
inline constexpr int64_t kMaskStrideLimit = int64_t{1} << 22;

/// (batch, head, row, head size), with contiguous rows. An input is broadcast by a stride of 0.
template <class T>
struct Heads {
  T* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;

  constexpr T* row(int batch, int head, int index) const {
    return data + batch * batch_stride + head * head_stride + index * row_stride;
  }
};

using Input = Heads<const float>;
using Output = Heads<float>;

/// (batch, head, query, key), of bools or floats. Any stride may be 0.
struct Mask {
  const void* data = nullptr;  ///< Null if there is none.
  bool is_bool = false;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int query_stride = 0;
  int key_stride = 0;

  template <class T>
  constexpr const T* at(int batch, int head, int64_t query, int64_t key) const {
    return static_cast<const T*>(data) + batch * batch_stride + head * head_stride +
           query * query_stride + key * key_stride;
  }
};

/// What the backward pass needs to know of a query's softmax. A weight is
/// exp(score - shift) * inverse_total, and both are 0 for a query that sees no key.
struct alignas(8) Statistics {
  float shift;  ///< A score near the top one.
  float inverse_total;
};

struct Sizes {
  int batches = 0;
  int heads = 0;  ///< Of queries.
  int group = 1;  ///< So many neighbouring heads of queries share one of keys and values.
  int queries = 0;
  int keys = 0;
  int key_size = 0;
  int value_size = 0;

  constexpr int key_heads() const { return heads / group; }
  constexpr int query_tiles() const { return ceil_div<int>(queries, kTileRows); }
  constexpr int key_tiles() const { return ceil_div<int>(keys, kTileRows); }

  /// The head size that the kernels work with, filling up with zeros.
  constexpr int padded_size() const {
    return ceil_div<int>(std::max(key_size, value_size), 32) * 32;
  }
};

struct Problem : Sizes {
  float scale = 1;
  bool causal = false;
  Input query{};
  Input key{};
  Input value{};
  Mask mask{};
  Output result{};
  Statistics* statistics = nullptr;  ///< (batch, head, query), contiguous. Null if not wanted.

  constexpr bool may_be_triangular() const { return causal || mask.query_stride != 0; }

  /// Of q, k and v, counting what is broadcast once.
  constexpr int64_t input_bytes() const {
    const auto rows = [&](const Input& input, int input_heads, int64_t count) {
      return count * (input.batch_stride != 0 ? batches : 1) *
             (input.head_stride != 0 ? input_heads : 1);
    };
    return 4 * (rows(query, heads, queries) * key_size + rows(key, key_heads(), keys) * key_size +
                rows(value, key_heads(), keys) * value_size);
  }

  constexpr int64_t head_index(int batch, int head) const { return int64_t{batch} * heads + head; }
};

/// The backward pass reads a problem's result and statistics, and gives these.
struct GradientProblem {
  Input of_result{};
  Output query{};
  Output key{};  ///< Both this and `value` are null, or neither is.
  Output value{};
};

}  // namespace hotops::ops::attention
