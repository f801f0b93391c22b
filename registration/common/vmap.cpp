#include "registration/common/vmap.h"

#include <ATen/functorch/PlumbingHelper.h>

namespace hotops::registration {
namespace {

/// Not the tensor's own level, which can be that of an outer vmap.
int64_t current_level() {
  const auto layer = at::functorch::maybeCurrentDynamicLayer();
  TORCH_CHECK(layer, "hotops: got a tensor that escaped from a function passed to vmap");
  return layer->layerId();
}

}  // namespace

bool is_mapped(const Tensor& tensor) {
  return tensor.defined() && at::functorch::isBatchedAtLevel(tensor, current_level());
}

Tensor Batch::unwrap(const Tensor& input) {
  auto [tensor, batch_dim] = at::functorch::unwrapTensorAtLevel(input, current_level());
  if (!batch_dim) return tensor;
  mapped_ = true;
  tensor = tensor.movedim(*batch_dim, 0);
  while (tensor.dim() <= rank_) tensor = tensor.unsqueeze(1);
  return tensor;
}

Tensor Batch::wrap(const Tensor& result) const {
  if (!mapped_ || !result.defined()) return result;
  return at::functorch::makeBatched(result, int64_t{0}, current_level());
}

}  // namespace hotops::registration
