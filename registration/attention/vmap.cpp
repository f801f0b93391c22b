// The mapped dim becomes one more batch dim. Stock's fused kernels take four dims, so for inputs
// that have four already it is merged into the first.
#include "registration/common/vmap.h"

#include <algorithm>

#include "registration/attention/operators.h"

namespace hotops::registration::attention {
namespace {

/// Unwraps the tensors of one call. Each gets the whole mapped dim, since each sample has its own
/// scores and gradients.
class Samples {
 public:
  /// `others` have the rank of the result.
  explicit Samples(const Arguments& a, at::TensorList others = {})
      : rank_(std::max({a.query.dim(), a.key.dim(), a.value.dim()})), batch_(rank_) {
    c10::SmallVector<Tensor, 7> all{a.query, a.key, a.value, a.mask};
    all.append(others.begin(), others.end());
    const auto* const mapped = std::ranges::find_if(all, is_mapped);
    if (mapped != all.end()) count_ = batch_.unwrap(*mapped).sym_size(0);
    const auto is_like_query = [&](const Tensor& x) {
      return x.dim() == 4 && x.sym_size(0) == a.query.sym_size(0);
    };
    if (rank_ == 4 && is_like_query(a.query) && is_like_query(a.key) && is_like_query(a.value))
      merged_ = a.query.sym_size(0);
  }

  Tensor unwrap(const Tensor& input) {
    if (!count_) return input;
    Tensor x = batch_.unwrap(input);
    while (x.dim() <= rank_) x = x.unsqueeze(0);
    c10::SymDimVector sizes(x.sym_sizes());
    sizes[0] = *count_;
    if (!merged_) return x.expand_symint(sizes);
    sizes[1] = *merged_;
    return x.expand_symint(sizes).reshape_symint(
        {sizes[0] * sizes[1], sizes[2], sizes[3], sizes[4]});
  }

  /// A mask that still broadcasts is left as it is.
  OptionalTensor unwrap_mask(const Tensor& mask) {
    const bool broadcasts =
        !is_mapped(mask) && (!merged_ || mask.dim() < 4 || mask.sym_size(0) == 1);
    return broadcasts ? or_absent(mask) : unwrap(mask);
  }

  Tensor wrap(const Tensor& result) const {
    if (!count_ || !merged_) return batch_.wrap(result);
    return batch_.wrap(result.unflatten_symint(0, {*count_, *merged_}));
  }

  Tensor wrap_gradient(const Tensor& gradient, const Tensor& input) const {
    if (!count_) return gradient;
    c10::SymDimVector sizes{*count_};
    sizes.append(input.sym_sizes().begin(), input.sym_sizes().end());
    return batch_.wrap(gradient.reshape_symint(sizes));
  }

 private:
  int64_t rank_;
  Batch batch_;
  std::optional<c10::SymInt> count_;   ///< Empty if this vmap maps none of the tensors.
  std::optional<c10::SymInt> merged_;  ///< The size of the dim that the mapped one is merged into.
};

/// Every call inside a vmap comes here first, mapped or not. Stock knows the `randomness` setting.
Tensor attention_in_vmap(const Tensor& query, const Tensor& key, const Tensor& value,
                         const OptionalTensor& mask, double dropout, bool is_causal, Scale scale,
                         bool enable_gqa) {
  if (dropout != 0)
    return Attention::stock(query, key, value, mask, dropout, is_causal, scale, enable_gqa);
  const c10::impl::ExcludeDispatchKeyGuard guard(DispatchKey::FuncTorchVmapMode);
  return Attention::call(query, key, value, mask, dropout, is_causal, scale, enable_gqa);
}

Tensor attention_vmap(const Tensor& query, const Tensor& key, const Tensor& value,
                      const OptionalTensor& mask, double dropout, bool is_causal, Scale scale,
                      bool enable_gqa) {
  const Arguments a{query, key, value, or_undefined(mask), is_causal, scale, enable_gqa};
  if (!ops::attention::accept(a, dropout))
    return Attention::stock(query, key, value, mask, dropout, is_causal, scale, enable_gqa);
  Samples samples(a);
  return samples.wrap(Attention::call(samples.unwrap(query), samples.unwrap(key),
                                      samples.unwrap(value), samples.unwrap_mask(a.mask), dropout,
                                      is_causal, scale, enable_gqa));
}

Forward forward_vmap(const Tensor& query, const Tensor& key, const Tensor& value,
                     const OptionalTensor& mask, bool is_causal, Scale scale, bool enable_gqa) {
  const Arguments a{query, key, value, or_undefined(mask), is_causal, scale, enable_gqa};
  Samples samples(a);
  const auto [result, statistics] =
      AttentionForward::call(samples.unwrap(query), samples.unwrap(key), samples.unwrap(value),
                             samples.unwrap_mask(a.mask), is_causal, scale, enable_gqa);
  return {samples.wrap(result), samples.wrap(statistics)};
}

Gradients backward_vmap(const Tensor& grad, const Tensor& result, const Tensor& statistics,
                        const Tensor& query, const Tensor& key, const Tensor& value,
                        const OptionalTensor& mask, bool is_causal, Scale scale, bool enable_gqa,
                        WantedThree wanted) {
  const Arguments a{query, key, value, or_undefined(mask), is_causal, scale, enable_gqa};
  Samples samples(a, {grad, result, statistics});
  const auto [of_query, of_key, of_value] = AttentionBackward::call(
      samples.unwrap(grad), samples.unwrap(result), samples.unwrap(statistics),
      samples.unwrap(query), samples.unwrap(key), samples.unwrap(value),
      samples.unwrap_mask(a.mask), is_causal, scale, enable_gqa, wanted);
  const auto one = [&](bool is_wanted, const Tensor& gradient, const Tensor& input) {
    return is_wanted ? samples.wrap_gradient(gradient, input) : gradient;
  };
  return {one(wanted[0], of_query, query), one(wanted[1], of_key, key),
          one(wanted[2], of_value, value)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Attention::add(library, DispatchKey::FuncTorchVmapMode, attention_in_vmap);
  Attention::add(library, DispatchKey::FuncTorchBatched, attention_vmap);
  AttentionForward::add(library, DispatchKey::FuncTorchBatched, forward_vmap);
  AttentionBackward::add(library, DispatchKey::FuncTorchBatched, backward_vmap);
}

}  // namespace hotops::registration::attention
