// What every vmap rule needs: the batch as a leading dim, so that one call serves all of it.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <optional>
#include <tuple>

namespace hotops::registration {

using at::Tensor;

/// Whether the innermost running vmap maps over `tensor`, which may be undefined.
bool is_mapped(const Tensor& tensor);

/// A 0-d tensor ranks lower in type promotion and would lose that with a batch dim, so such calls
/// go to the rules of the stock expression.
template <class... Inputs>
bool any_scalar(const Inputs&... inputs) {
  return ((inputs.dim() == 0) || ...);
}

/// While it lives, operators run outside the innermost vmap, on what `unwrap` returns.
class Batch {
 public:
  /// `rank` is the number of dims that the inputs broadcast to, without the batch.
  explicit Batch(int64_t rank) : rank_(rank) {}

  /// A mapped input gets `rank + 1` dims with the batch first. Any other broadcasts as it is.
  Tensor unwrap(const Tensor& input);

  std::optional<Tensor> unwrap(const std::optional<Tensor>& input) {
    return input && input->defined() ? unwrap(*input) : input;
  }

  /// Each result must have the batch as its first dim if any input had, or be undefined.
  Tensor wrap(const Tensor& result) const;

  template <class... Results>
  std::tuple<Results...> wrap(const std::tuple<Results...>& results) const {
    return std::apply([this](const auto&... each) { return std::tuple(wrap(each)...); }, results);
  }

 private:
  int64_t rank_;
  bool mapped_ = false;
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::DispatchKey::FuncTorchBatched};
};

}  // namespace hotops::registration
