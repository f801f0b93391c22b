#include "ops/composite/packing.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "ops/composite/route.h"

namespace hotops::ops::composite {

at::Tensor tokens_of(const at::Tensor& batch, int64_t width) {
  if (!batch.defined() || at::isTensorSubclassLike(batch) || batch.dim() != 3 || width <= 0) {
    return {};
  }
  if (!batch.is_nested()) {
    return is_ordinary(batch) && batch.size(2) == width ? batch.reshape({-1, width}) : at::Tensor();
  }
  const auto* nested = at::native::get_nested_tensor_impl(batch);
  if (nested->opt_size(2) != width || !batch.is_contiguous()) return {};
  return nested->get_unsafe_storage_as_tensor().narrow(0, 0, batch.numel()).view({-1, width});
}

Packing::Packing(const at::Tensor& batch) : count_(batch.size(0)) {
  if (!batch.is_nested()) {
    longest_ = batch.size(1);
    return;
  }
  nested_sizes_ = at::native::get_nested_tensor_impl(batch)->get_nested_sizes();
  const auto sizes = nested_sizes_.accessor<int64_t, 2>();  // They are on the host.
  int64_t tokens = 0;
  for (int64_t i = 0; i < count_; ++i) {
    longest_ = std::max(longest_, sizes[i][0]);
    tokens += sizes[i][0];
  }
  const int64_t slots = count_ * longest_;
  if (tokens == slots) return;

  // Three tables, which reach the device in one copy.
  const at::Tensor tables = at::empty({2 * slots + tokens}, nested_sizes_.options());
  auto* const token_of_slot = tables.mutable_data_ptr<int64_t>();
  int64_t* const is_token = token_of_slot + slots;
  int64_t* const slot_of_token = is_token + slots;
  for (int64_t i = 0, first = 0; i < count_; first += sizes[i++][0]) {
    for (int64_t j = 0; j < longest_; ++j) {
      const int64_t slot = i * longest_ + j;
      const bool is_real = j < sizes[i][0];
      token_of_slot[slot] = is_real ? first + j : std::min(first, tokens - 1);
      is_token[slot] = is_real ? 1 : 0;
      if (is_real) slot_of_token[first + j] = slot;
    }
  }
  const auto parts = tables.to(batch.device(), at::kLong, /*non_blocking=*/true)
                         .split_with_sizes({slots, slots, tokens});
  token_of_slot_ = parts[0];
  is_token_ = parts[1].to(at::kBool).view({count_, 1, 1, longest_});
  slot_of_token_ = parts[2];
}

at::Tensor Packing::pad(const at::Tensor& rows) const {
  const at::Tensor slots = is_token_.defined() ? rows.index_select(0, token_of_slot_) : rows;
  return slots.view({count_, longest_, -1});
}

at::Tensor Packing::unpad(const at::Tensor& padded) const {
  const at::Tensor slots = padded.reshape({count_ * longest_, -1});
  return is_token_.defined() ? slots.index_select(0, slot_of_token_) : slots;
}

at::Tensor Packing::as_batch(const at::Tensor& rows) const {
  // A view cannot do all that a new tensor can.
  if (!nested_sizes_.defined()) return rows.view({count_, longest_, -1}).tensor_data();
  return at::detail::make_tensor<at::native::NestedTensorImpl>(rows.view(-1),
                                                               nested_sizes_.clone());
}

}  // namespace hotops::ops::composite
