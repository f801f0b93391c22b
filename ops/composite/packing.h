// A batch of sequences as one matrix with a row for each token, whether it is dense or nested.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace hotops::ops::composite {

/// The tokens of a dense (batch, length, width) tensor, or of a contiguous nested one. Undefined
/// for any other.
at::Tensor tokens_of(const at::Tensor& batch, int64_t width);

/// Moves rows between the forms that products and attention take. For a dense batch, those are
/// views of one another.
class Packing {
 public:
  /// `batch` has tokens.
  explicit Packing(const at::Tensor& batch);

  /// (tokens, width) to (batch, longest, width), and back. The padding repeats a sequence's token.
  at::Tensor pad(const at::Tensor& rows) const;
  at::Tensor unpad(const at::Tensor& padded) const;

  /// (batch, 1, 1, longest), and false for padding. Undefined if there is none.
  const at::Tensor& is_token() const { return is_token_; }

  /// Contiguous rows of the batch's own width, as a tensor of the batch's kind.
  at::Tensor as_batch(const at::Tensor& rows) const;

 private:
  int64_t count_ = 0;
  int64_t longest_ = 0;
  at::Tensor nested_sizes_;
  at::Tensor token_of_slot_;
  at::Tensor slot_of_token_;
  at::Tensor is_token_;
};

}  // namespace hotops::ops::composite
