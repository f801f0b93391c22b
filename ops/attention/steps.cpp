#include "ops/attention/steps.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/stack.h>

#include <limits>

namespace hotops::ops::attention::steps {
namespace {

constexpr double kRuledOut = -std::numeric_limits<double>::infinity();

at::Tensor widened(const at::Tensor& x) { return x.to(at::toOpMathType(x.scalar_type())); }

at::Tensor transposed(const at::Tensor& x) { return x.transpose(-2, -1); }

/// A single head broadcasts.
bool is_grouped(const at::Tensor& x, const Arguments& a) {
  return a.enable_gqa && x.sym_size(-3) != 1 && x.sym_size(-3) != a.query.sym_size(-3);
}

/// A key or value, ready for a product.
at::Tensor operand(const at::Tensor& x, const Arguments& a) { return repeat_heads(widened(x), a); }

at::Tensor scaled(const at::Tensor& x, const Arguments& a) {
  if (a.scale) return x.mul(*a.scale);
  return x.div(c10::SymFloat(a.query.sym_size(-1)).sqrt());
}

at::Tensor scores(const Arguments& a) {
  at::Tensor scores = scaled(widened(a.query), a).matmul(transposed(operand(a.key, a)));
  if (a.mask.defined()) {
    scores = a.mask.scalar_type() == at::kBool ? scores.masked_fill(a.mask.logical_not(), kRuledOut)
                                               : scores.add(a.mask);
  }
  if (!a.is_causal) return scores;
  const at::Tensor all =
      a.key.new_ones_symint({a.query.sym_size(-2), a.key.sym_size(-2)}, at::kBool);
  return scores.masked_fill(all.triu(1), kRuledOut);
}

/// A row that is masked whole gets zeros.
at::Tensor softmax(const at::Tensor& scores) { return at::_safe_softmax(scores, -1); }

at::Tensor weighted_values(const at::Tensor& weights, const Arguments& a) {
  return weights.matmul(operand(a.value, a)).to(a.query.scalar_type());
}

}  // namespace

at::Tensor repeat_heads(const at::Tensor& x, const Arguments& a) {
  if (!is_grouped(x, a)) return x;
  return x.repeat_interleave_symint(a.query.sym_size(-3) / x.sym_size(-3), -3);
}

at::Tensor sum_for(const at::Tensor& x, at::Tensor gradient, const Arguments& a) {
  if (is_grouped(x, a)) {
    c10::SymDimVector sizes(gradient.sym_sizes().slice(0, gradient.dim() - 3));
    sizes.append(
        {x.sym_size(-3), a.query.sym_size(-3) / x.sym_size(-3), x.sym_size(-2), x.sym_size(-1)});
    gradient = gradient.reshape_symint(sizes).sum(-3);
  }
  return gradient.sum_to_size_symint(x.sym_sizes());
}

at::Tensor attention(const Arguments& a) { return weighted_values(softmax(scores(a)), a); }

Forward forward(const Arguments& a) {
  const at::Tensor all = scores(a), weights = softmax(all);
  at::Tensor result = weighted_values(weights, a);
  // The largest score has the weight exp(0) * factor.
  const at::Tensor factor = weights.detach().amax(-1);
  const at::Tensor shift = all.detach().amax(-1).masked_fill(factor.eq(0), 0);
  c10::SymDimVector sizes(result.sym_sizes());
  sizes.back() = 2;
  return {std::move(result), at::stack({shift, factor}, -1).expand_symint(sizes).contiguous()};
}

std::array<at::Tensor, 4> gradients(const at::Tensor& grad, const Arguments& a,
                                    std::array<bool, 4> wanted) {
  const at::Tensor weights = softmax(scores(a)), of_result = widened(grad);
  std::array<at::Tensor, 4> results;
  if (wanted[2]) results[2] = sum_for(a.value, transposed(weights).matmul(of_result), a);
  if (!wanted[0] && !wanted[1] && !wanted[3]) return results;

  const at::Tensor of_weights = of_result.matmul(transposed(operand(a.value, a)));
  const at::Tensor mean = of_weights.mul(weights).sum(-1, /*keepdim=*/true);
  const at::Tensor of_scores = of_weights.sub(mean).mul(weights);
  if (wanted[0]) results[0] = sum_for(a.query, scaled(of_scores.matmul(operand(a.key, a)), a), a);
  if (wanted[1])
    results[1] = sum_for(a.key, scaled(transposed(of_scores).matmul(widened(a.query)), a), a);
  if (wanted[3]) results[3] = of_scores.sum_to_size_symint(a.mask.sym_sizes());
  return results;
}

}  // namespace hotops::ops::attention::steps
