// Attention's schema, its CPU, CUDA, Meta and Autocast kernels, and its C++ function.
#include <hotops/ops.h>

#include "ops/attention/attention.h"
#include "registration/attention/operators.h"

namespace hotops::registration::attention {

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Attention::define(library,
                    "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
                    "float dropout_p=0.0, bool is_causal=False, *, float? scale=None, "
                    "bool enable_gqa=False) -> Tensor",
                    ops::attention::attention, Attention::stock);

  // Autocast asks for 16-bit attention, which is stock's work, and stock knows what to cast.
  for (const auto key : {DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA})
    Attention::add(library, key, Attention::stock);
}

}  // namespace hotops::registration::attention

at::Tensor hotops::attention(const at::Tensor& query, const at::Tensor& key,
                             const at::Tensor& value, const AttentionOptions& options) {
  return registration::attention::Attention::call(query, key, value, options.attn_mask,
                                                  options.dropout_p, options.is_causal,
                                                  options.scale, options.enable_gqa);
}
