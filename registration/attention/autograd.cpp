#include "registration/common/autograd.h"

#include "registration/attention/operators.h"

namespace hotops::registration::attention {
namespace {

Tensor attention_autograd(c10::DispatchKeySet keys, const Tensor& query, const Tensor& key,
                          const Tensor& value, const OptionalTensor& mask, double dropout,
                          bool is_causal, std::optional<double> scale, bool enable_gqa) {
  if (any_wants_derivative(query, key, value, mask.value_or(Tensor())))
    return Attention::stock(query, key, value, mask, dropout, is_causal, scale, enable_gqa);
  return Attention::below_autograd(keys, query, key, value, mask, dropout, is_causal, scale,
                                   enable_gqa);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Attention::add(library, DispatchKey::Autograd, attention_autograd);
}

}  // namespace hotops::registration::attention
