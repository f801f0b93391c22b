// Attention whose key and value heads are repeated by `expand` and `reshape`, which would copy.
#include <ATen/InferSize.h>

#include "registration/attention/operators.h"
#include "registration/common/autograd.h"
#include "registration/composite/operators.h"

namespace hotops::registration::composite {
namespace {

Tensor grouped_attention(In query, In key, In value, IntArrayRef key_shape, IntArrayRef value_shape,
                         const OptionalTensor& mask, double dropout, bool is_causal,
                         std::optional<double> scale) {
  using attention::Attention;
  const char* reason = why_stock({query, key, value});
  if (!reason) {
    const Tensor keys = repeated_heads(key, key_shape);
    const Tensor values = repeated_heads(value, value_shape);
    const bool is_grouped = keys.defined() && values.defined() && query.dim() == 4 &&
                            key.sizes().slice(0, 4) == value.sizes().slice(0, 4) &&
                            query.size(0) == key.size(0) &&
                            query.size(1) == key.size(1) * key.size(2) && dropout == 0;
    reason = is_grouped ? ops::composite::why_stock_attention(
                              {query, keys, values, ops::attention::or_undefined(mask), is_causal,
                               scale, /*enable_gqa=*/true})
                        : reasons::kInput;
    if (!reason) {
      return Attention::call(query, keys, values, mask, dropout, is_causal, scale,
                             /*enable_gqa=*/true);
    }
  }
  HOTOPS_STOCK_ROUTE(kStock, reason);
  return Attention::call(query, key.reshape(key_shape), value.reshape(value_shape), mask, dropout,
                         is_causal, scale, /*enable_gqa=*/false);
}

}  // namespace

Tensor repeated_heads(const Tensor& x, IntArrayRef shape) {
  if (x.dim() != 5 || (x.stride(2) != 0 && x.size(2) != 1)) return {};
  // Each repeat has a derivative of its own.
  if (x.size(2) != 1 && any_wants_derivative(x)) return {};
  const c10::DimVector merged = {x.size(0), x.size(1) * x.size(2), x.size(3), x.size(4)};
  return at::infer_size_dv(shape, x.numel()) == merged ? x.select(2, 0) : Tensor();
}

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  GroupedAttention::define_composite(
      library,
      "(Tensor query, Tensor key, Tensor value, int[] key_shape, int[] value_shape, "
      "Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, *, float? scale=None) "
      "-> Tensor",
      grouped_attention);
}

}  // namespace hotops::registration::composite
