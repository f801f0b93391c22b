// From tensors with any batch dims, broadcasting and strides to the four dims of the kernels, and
// back. The result's last batch dim is the heads, and those before it are folded into one.
#pragma once

#include <c10/util/SmallVector.h>

#include "ops/attention/arguments.h"
#include "ops/attention/problem.h"

namespace hotops::ops::attention {

/// For arguments that fit together. Head sizes are rounded up to kAlignment. Empty if the kernels'
/// counters would overflow.
std::optional<Sizes> folded_sizes(const Arguments& arguments, c10::IntArrayRef result_sizes);

/// The same forward problem with fewer jobs, if each head has one query: the heads of a group
/// become queries of one head, and share their reads of the keys.
Problem with_groups_as_queries(Problem problem);

/// Describes one call's tensors to the kernels, and owns the copies that this takes.
class Fold {
 public:
  Fold(const Sizes& sizes, c10::IntArrayRef result_sizes)
      : sizes_(sizes), result_sizes_(result_sizes) {}

  /// `heads` is the number that the kernels see, which is a multiple of x's own.
  Input input(const at::Tensor& x, int heads);
  Mask mask(const at::Tensor& mask);

  /// A tensor that is dense, and contiguous if it has more than four dims.
  Output output(const at::Tensor& x) const;

  /// Memory for the kernels to write the gradient of x to, and then that gradient.
  at::Tensor empty_gradient(const at::Tensor& x, int heads) const;
  at::Tensor gradient(at::Tensor written, const at::Tensor& x) const;

 private:
  /// Those before the heads.
  c10::IntArrayRef outer_sizes() const;
  at::Tensor with_one_batch_dim(const at::Tensor& x) const;

  Sizes sizes_;
  c10::IntArrayRef result_sizes_;
  c10::SmallVector<at::Tensor, 6> owned_;
};

}  // namespace hotops::ops::attention
