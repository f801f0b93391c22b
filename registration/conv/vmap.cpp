// A batch of inputs is only a larger batch. Any other goes to the rules of the stock expression.
#include "registration/common/vmap.h"

#include <algorithm>

#include "registration/conv/operators.h"

namespace hotops::registration::conv {
namespace {

Tensor conv_vmap(In x, In weight, Maybe bias, Sizes stride, Sizes padding, Sizes dilation,
                 c10::SymInt groups, Maybe scale, Maybe shift, Maybe residual,
                 std::string_view activation, std::optional<bool> allow_tf32,
                 double negative_slope) {
  const auto apply = [&](Conv::Kernel kernel, In input) {
    return kernel(input, weight, bias, stride, padding, dilation, groups, scale, shift, residual,
                  activation, allow_tf32, negative_slope);
  };
  const bool has_batch = x.dim() == weight.dim();
  if (given(residual).defined() || weight.dim() < 3 ||
      (!has_batch && x.dim() + 1 != weight.dim()) ||
      std::ranges::any_of(TensorList{weight, given(bias), given(scale), given(shift)}, is_mapped)) {
    return apply(Conv::stock, x);
  }
  const bool is_folded = has_batch && is_mapped(x);
  Batch batch(x.dim());
  const Tensor all = batch.unwrap(x);
  if (!is_folded) return batch.wrap(apply(Conv::call, all));
  return batch.wrap(
      apply(Conv::call, all.flatten(0, 1)).unflatten_symint(0, all.sym_sizes().slice(0, 2)));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Conv::add(library, DispatchKey::FuncTorchBatched, conv_vmap);
}

}  // namespace hotops::registration::conv
