// The steps of a written-out RMS norm, as hotops::stepwise_rms_norm is given them: a cast perhaps,
// the division by the root mean square, and a tail of casts and a product with the weight.
// docs/composites.md has the words.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace hotops::ops::composite {

class RmsSteps {
 public:
  /// `dtype` is that of the input, and `weight` may be undefined. Raises ValueError, in the name of
  /// the operator, for words that mean nothing or do not go with the weight.
  RmsSteps(const char* name, std::string_view words, c10::ScalarType dtype, at::Tensor weight,
           double eps);

  /// How much of the tail one call of `rms_norm` stands for, besides all that comes before it.
  struct Share {
    size_t steps = 0;
    bool has_weight = false;
  };

  /// The largest share for a call on rows of this dtype and width, which rounds only once, and so
  /// takes no step that loses precision or range. Empty if there is none.
  std::optional<Share> share_of_one_call(c10::ScalarType dtype, int64_t width, c10::Device device,
                                         bool may_take_weight) const;

  /// The dtype of the squares.
  c10::ScalarType working_dtype() const { return squares_; }

  /// The dtype that the input is cast to, or that it has.
  c10::ScalarType cast_dtype() const { return cast_; }

  const at::Tensor& weight() const { return weight_; }
  double eps() const { return eps_; }

  /// Stock's steps before the tail.
  at::Tensor normalize(const at::Tensor& x) const;

  /// Stock's steps of the tail that a call with this share has left.
  at::Tensor finish(at::Tensor normalized, Share done) const;

 private:
  struct Step {
    enum class Kind : uint8_t { kCast, kTimesWeight, kWeightTimes };
    Kind kind;
    c10::ScalarType dtype = c10::ScalarType::Undefined;  ///< Of kCast.
  };

  c10::ScalarType cast_;
  c10::ScalarType squares_;
  bool divides_ = false;
  c10::SmallVector<Step, 4> tail_;
  at::Tensor weight_;
  double eps_;
};

}  // namespace hotops::ops::composite
