// Attention's schemas, its CPU, CUDA, Meta and Autocast kernels, and its C++ function.
#include <ATen/autocast_mode.h>
#include <hotops/ops.h>

#include "registration/attention/operators.h"

namespace hotops::registration::attention {
namespace {

Tensor attention_kernel(const Tensor& query, const Tensor& key, const Tensor& value,
                        const OptionalTensor& mask, double dropout, bool is_causal, Scale scale,
                        bool enable_gqa) {
  return ops::attention::attention(
      {query, key, value, or_undefined(mask), is_causal, scale, enable_gqa}, dropout);
}

Tensor attention_meta(const Tensor& query, const Tensor& key, const Tensor& value,
                      const OptionalTensor& mask, double dropout, bool is_causal, Scale scale,
                      bool enable_gqa) {
  const Arguments a{query, key, value, or_undefined(mask), is_causal, scale, enable_gqa};
  if (const auto layout = ops::attention::accept(a, dropout)) return empty_result(a, *layout);
  return Attention::stock(query, key, value, mask, dropout, is_causal, scale, enable_gqa);
}

/// As stock's, this casts a float mask too.
template <c10::DeviceType kDevice>
Tensor attention_autocast(const Tensor& query, const Tensor& key, const Tensor& value,
                          const OptionalTensor& mask, double dropout, bool is_causal, Scale scale,
                          bool enable_gqa) {
  const c10::impl::ExcludeDispatchKeyGuard guard(
      at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
  const auto cast = [](const auto& x) {
    return at::autocast::cached_cast(at::autocast::get_autocast_dtype(kDevice), x, kDevice);
  };
  return Attention::call(cast(query), cast(key), cast(value), cast(mask), dropout, is_causal, scale,
                         enable_gqa);
}

Forward forward_kernel(const Tensor& query, const Tensor& key, const Tensor& value,
                       const OptionalTensor& mask, bool is_causal, Scale scale, bool enable_gqa) {
  return ops::attention::forward(
      {query, key, value, or_undefined(mask), is_causal, scale, enable_gqa});
}

Forward forward_meta(const Tensor& query, const Tensor& key, const Tensor& value,
                     const OptionalTensor& mask, bool is_causal, Scale scale, bool enable_gqa) {
  const Arguments a{query, key, value, or_undefined(mask), is_causal, scale, enable_gqa};
  const ops::attention::ResultLayout layout = checked_layout(a);
  return {empty_result(a, layout), empty_statistics(a, layout)};
}

Gradients backward_kernel(const Tensor& grad, const Tensor& result, const Tensor& statistics,
                          const Tensor& query, const Tensor& key, const Tensor& value,
                          const OptionalTensor& mask, bool is_causal, Scale scale, bool enable_gqa,
                          WantedThree wanted) {
  return ops::attention::backward(
      grad, {query, key, value, or_undefined(mask), is_causal, scale, enable_gqa}, result,
      statistics, wanted);
}

Gradients backward_meta(const Tensor& /*grad*/, const Tensor& /*result*/,
                        const Tensor& /*statistics*/, const Tensor& query, const Tensor& key,
                        const Tensor& value, const OptionalTensor& /*mask*/, bool /*is_causal*/,
                        Scale /*scale*/, bool /*enable_gqa*/, WantedThree wanted) {
  const auto one = [](bool is_wanted, const Tensor& input) {
    return is_wanted ? ops::attention::empty_gradient(input) : input.new_empty({0});
  };
  return {one(wanted[0], query), one(wanted[1], key), one(wanted[2], value)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  // The tag tells torch.compile that dropout draws random numbers.
  Attention::define(library,
                    "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
                    "float dropout_p=0.0, bool is_causal=False, *, float? scale=None, "
                    "bool enable_gqa=False) -> Tensor",
                    attention_kernel, attention_meta, {at::Tag::nondeterministic_seeded});
  Attention::add(library, DispatchKey::AutocastCPU, attention_autocast<at::kCPU>);
  Attention::add(library, DispatchKey::AutocastCUDA, attention_autocast<at::kCUDA>);

  AttentionForward::define(library,
                           "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, "
                           "bool is_causal, float? scale, bool enable_gqa) -> (Tensor, Tensor)",
                           forward_kernel, forward_meta);
  AttentionBackward::define(
      library,
      "(Tensor grad, Tensor result, Tensor statistics, Tensor query, Tensor key, Tensor value, "
      "Tensor? attn_mask, bool is_causal, float? scale, bool enable_gqa, bool[3] wanted) "
      "-> (Tensor, Tensor, Tensor)",
      backward_kernel, backward_meta);
}

}  // namespace hotops::registration::attention

at::Tensor hotops::attention(const at::Tensor& query, const at::Tensor& key,
                             const at::Tensor& value, const AttentionOptions& options) {
  return registration::attention::Attention::call(query, key, value, options.attn_mask,
                                                  options.dropout_p, options.is_causal,
                                                  options.scale, options.enable_gqa);
}
