#include "ops/rotary/route.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "ops/common/dims.h"
#include "ops/common/tensors.h"

namespace hotops::ops::rotary {
namespace {

/// Whether the input has the dtype of x and whole, contiguous rows, and broadcasts to x.
bool has_rows_of(const Input& input, const Input& x) {
  const size_t dims = input.sizes.size();
  if (input.dtype != x.dtype || dims == 0 || dims > x.sizes.size()) return false;
  const int64_t width = x.sizes.back();
  return input.sizes.back() == width && (width == 1 || input.strides.back() == 1) &&
         std::equal(input.sizes.begin(), input.sizes.end(), x.sizes.end() - dims,
                    [](int64_t own, int64_t full) { return own == full || own == 1; });
}

/// The dims of x as they lie in memory, innermost first. Stock's result has that order too, unless
/// the strides of x leave it open, as those of an expanded tensor do. Then this is empty.
c10::DimVector memory_order(const Input& x) {
  if (std::ranges::count(x.strides, 0) > 0) return {};
  c10::DimVector order(x.sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](int64_t dim) { return std::tuple(x.strides[dim], x.sizes[dim], -dim); });
  const auto are_tied = [&](int64_t inner, int64_t outer) {
    return x.sizes[inner] > 1 && x.strides[inner] == x.strides[outer];
  };
  if (std::ranges::adjacent_find(order, are_tied) != order.end()) return {};
  return order;
}

/// Maps the result's rows, which follow one another in `order`, to those of the input.
bool describe_rows(const Input& input, c10::IntArrayRef sizes, c10::IntArrayRef order,
                   Operand& operand) {
  operand.dtype = *input.dtype;
  return std::ranges::all_of(order, [&](int64_t dim) {
    const size_t back = sizes.size() - dim;
    return back == 1 ||
           append_dim(operand, sizes[dim], stride_at(input.sizes, input.strides, back));
  });
}

}  // namespace

std::optional<Plan> choose_route(const Call& call) {
  const Input& x = call.x;
  if (!x.dtype || !is_floating(*x.dtype) || x.dtype == Dtype::kDouble || !has_rows_of(x, x) ||
      !has_rows_of(call.cos, x) || !has_rows_of(call.sin, x)) {
    return std::nullopt;
  }
  const c10::DimVector order = memory_order(x);
  if (order.empty()) return std::nullopt;

  Plan plan{.strides = c10::DimVector(order.size()), .problem = {}};
  int64_t count = 1;
  for (const int64_t dim : order) {
    plan.strides[dim] = count;
    count *= x.sizes[dim];
  }
  if (count == 0) return std::nullopt;

  Problem& problem = plan.problem;
  problem.width = x.sizes.back();
  problem.rows = count / problem.width;
  if (std::max(problem.rows, problem.width) > call.max_size ||
      !describe_rows(x, x.sizes, order, problem.x) ||
      !describe_rows(call.cos, x.sizes, order, problem.cos) ||
      !describe_rows(call.sin, x.sizes, order, problem.sin)) {
    return std::nullopt;
  }
  return plan;
}

}  // namespace hotops::ops::rotary
