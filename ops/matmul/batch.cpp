#include "ops/matmul/batch.h"

#include <algorithm>

#include "ops/common/dims.h"
#include "ops/split/plan.h"

namespace hotops::ops::matmul {
namespace {

/// A dim of the result, and how each operand moves along it.
struct Dim {
  int64_t size = 1;
  int64_t a_stride = 0;
  int64_t b_stride = 0;

  bool continues_with(const Dim& slower) const {
    return slower.a_stride == size * a_stride && slower.b_stride == size * b_stride;
  }
};

Matrix<const float> first_matrix(const Layout& layout) {
  return {layout.data, layout.strides[layout.strides.size() - 2], layout.strides.back()};
}

}  // namespace

Layout Layout::contiguous(c10::IntArrayRef sizes) {
  Layout layout{nullptr, c10::DimVector(sizes), c10::DimVector(sizes.size(), 1)};
  for (size_t dim = sizes.size() - 1; dim > 0; --dim)
    layout.strides[dim - 1] = layout.strides[dim] * sizes[dim];
  return layout;
}

std::optional<c10::DimVector> product_sizes(c10::IntArrayRef a, c10::IntArrayRef b) {
  if (size_at(a, 1) != size_at(b, 2)) return std::nullopt;
  c10::DimVector sizes{size_at(a, 2), size_at(b, 1)};
  for (size_t back = 3; back <= std::max(a.size(), b.size()); ++back) {
    const auto [less, more] = std::minmax({size_at(a, back), size_at(b, back)});
    if (less != more && less != 1) return std::nullopt;
    sizes.insert(sizes.begin(), more);
  }
  return sizes;
}

std::optional<Problem> in_place(const Layout& a, const Layout& b) {
  Problem problem{
      .n = b.columns(), .k = a.columns(), .a = {first_matrix(a)}, .b = {first_matrix(b)}};
  Dim dims[3] = {{a.rows(), problem.a.first.row_stride}};  // Rows, then the inner and outer dim.
  int last = 0;
  for (size_t back = 3; back <= std::max(a.sizes.size(), b.sizes.size()); ++back) {
    const Dim dim{std::max(size_at(a.sizes, back), size_at(b.sizes, back)),
                  stride_at(a.sizes, a.strides, back), stride_at(b.sizes, b.strides, back)};
    if (dim.size == 1) continue;
    // A single row has no stride of its own.
    const bool replaces = dims[last].size == 1 && dim.b_stride == 0;
    if (!replaces && dims[last].continues_with(dim)) {
      dims[last].size *= dim.size;
      continue;
    }
    if (!replaces && ++last == 3) return std::nullopt;
    dims[last] = dim;
  }
  const auto& [rows, inner, outer] = dims;
  if (inner.size > split::kMaxSize / outer.size) return std::nullopt;
  problem.m = rows.size;
  problem.batch = {static_cast<int>(outer.size), static_cast<int>(inner.size)};
  problem.a = {
      {a.data, rows.a_stride, problem.a.first.column_stride}, outer.a_stride, inner.a_stride};
  problem.b = {problem.b.first, outer.b_stride, inner.b_stride};
  return problem;
}

}  // namespace hotops::ops::matmul
