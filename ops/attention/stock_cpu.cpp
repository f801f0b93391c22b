// Stock's backward kernel gets a row's weights back as exp(score - logsumexp). A large logsumexp is
// rounded too coarsely for that: in a row that is masked whole by the lowest float, every weight
// comes back as 1. So the kernel is made to skip such rows, and steps add their gradients.
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "ops/attention/steps.h"
#include "ops/attention/stock_kernels.h"

namespace hotops::ops::attention {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The steps hold this many scores at once, which keeps memory linear in the length.
constexpr int64_t kScoresAtOnce = 1 << 20;

/// Up to 32, rounding an FP32 logsumexp changes a weight by under 1e-6. The other dtypes have a
/// logsumexp that is wider than they are, or precision to spare.
double largest_fine_logsumexp(at::ScalarType dtype) { return dtype == at::kFloat ? 32 : 4096; }

using Rows = std::vector<int64_t>;

/// The logsumexp for the kernel, and for each item of the batch the rows that are too coarse in any
/// head. Those get infinity, which makes all their weights 0.
template <class Real>
std::pair<at::Tensor, std::vector<Rows>> read_statistics(const at::Tensor& statistics,
                                                         double limit) {
  const auto from = statistics.accessor<const Real, 4>();
  const int64_t items = from.size(0), heads = from.size(1), rows = from.size(2);
  at::Tensor logsumexp = statistics.new_empty({items, heads, rows});
  auto to = logsumexp.accessor<Real, 3>();
  std::vector<Rows> coarse(items);
  for (int64_t item = 0; item < items; ++item) {
    for (int64_t row = 0; row < rows; ++row) {
      bool is_coarse = false;
      for (int64_t head = 0; head < heads; ++head) {
        const Real shift = from[item][head][row][0], factor = from[item][head][row][1];
        to[item][head][row] = factor == 1 ? shift : shift - std::log(factor);
        is_coarse |= std::isfinite(shift) && std::abs(shift) > limit;
      }
      if (!is_coarse) continue;
      coarse[item].push_back(row);
      for (int64_t head = 0; head < heads; ++head) to[item][head][row] = kInfinity;
    }
  }
  return {std::move(logsumexp), std::move(coarse)};
}

/// What is added to the scores of some rows of one item of the batch, `is_causal` included.
at::Tensor mask_of_rows(const Arguments& a, int64_t item, const at::Tensor& rows) {
  const int64_t keys = a.key.size(2);
  at::Tensor mask;
  if (a.mask.defined()) {
    mask = a.mask.dim() == 4 ? a.mask[a.mask.size(0) == 1 ? 0 : item] : a.mask;
    if (mask.size(-2) > 1) mask = mask.index_select(-2, rows);
  }
  if (!a.is_causal) return mask;
  const at::Tensor is_seen = at::arange(keys, rows.options()).le(rows.unsqueeze(1));
  return mask.defined() ? mask.where(is_seen, -kInfinity) : is_seen;
}

/// Adds the gradients that are due to some rows of one item of the batch, in all its heads.
void add_rows(const at::Tensor& grad, const Arguments& a, int64_t item, const at::Tensor& rows,
              const Gradients& sums) {
  const auto& [of_query, of_key, of_value] = sums;
  const at::Tensor key = a.key[item], value = a.value[item];
  const int64_t at_once = std::max<int64_t>(16, kScoresAtOnce / (a.query.size(1) * key.size(1)));
  at::Tensor key_sum, value_sum;  // In FP32 for 16-bit inputs.
  for (const at::Tensor& some : rows.split(at_once)) {
    const at::Tensor query = a.query[item].index_select(1, some);
    const at::Tensor mask = mask_of_rows(a, item, some);
    const auto parts = steps::gradients(grad[item].index_select(1, some),
                                        {query, key, value, mask, false, a.scale, a.enable_gqa},
                                        {true, true, true, false});
    of_query[item].index_copy_(1, some, parts[0].to(of_query.scalar_type()));
    key_sum = key_sum.defined() ? key_sum.add_(parts[1]) : parts[1];
    value_sum = value_sum.defined() ? value_sum.add_(parts[2]) : parts[2];
  }
  of_key[item].add_(key_sum);
  of_value[item].add_(value_sum);
}

}  // namespace

WithLogsumexp flash_forward(const Arguments& a) {
  return at::_scaled_dot_product_flash_attention_for_cpu(a.query, a.key, a.value, /*dropout_p=*/0,
                                                         a.is_causal, or_absent(a.mask), a.scale);
}

Gradients flash_backward(const at::Tensor& grad, const Arguments& a, const at::Tensor& result,
                         const at::Tensor& statistics) {
  const double limit = largest_fine_logsumexp(a.query.scalar_type());
  const auto [logsumexp, coarse] = statistics.scalar_type() == at::kDouble
                                       ? read_statistics<double>(statistics, limit)
                                       : read_statistics<float>(statistics, limit);
  const auto is_whole = [&](const Rows& rows) { return std::ssize(rows) == a.query.size(2); };
  const auto zeros = [](const at::Tensor& x) { return x.new_zeros(x.sizes()); };
  Gradients sums = std::ranges::all_of(coarse, is_whole)
                       ? Gradients(zeros(a.query), zeros(a.key), zeros(a.value))
                       : at::_scaled_dot_product_flash_attention_for_cpu_backward(
                             grad, a.query, a.key, a.value, result, logsumexp, /*dropout_p=*/0,
                             a.is_causal, or_absent(a.mask), a.scale);
  for (int64_t item = 0; item < std::ssize(coarse); ++item) {
    if (!coarse[item].empty()) add_rows(grad, a, item, at::tensor(coarse[item]), sums);
  }
  return sums;
}

}  // namespace hotops::ops::attention
