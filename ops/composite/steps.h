// The steps of a written-out attention, as hotops::stepwise_attention is given them: words, each of
// which takes its operands from the front of three lists. docs/composites.md has the words.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace hotops::ops::composite {

struct Step {
  enum class Kind : uint8_t {
    kMatmul,
    kBaddbmm,
    kEinsum,
    kScale,
    kDivide,
    kMul,
    kDiv,
    kAdd,
    kAddInPlace,
    kFill,
    kKeep,
    kReshape,
    kTo,
    kTypeAs,
    kRestore,
    kSoftmax,
  };

  Kind kind;
  at::Tensor tensor = {};
  std::array<double, 2> numbers = {};
  c10::IntArrayRef integers = {};
  std::string_view equation = {};  ///< Of kEinsum.
  size_t earlier = 0;              ///< Of kRestore: the step whose result had the dtype.
};

/// A product of the query and the key, what becomes of the scores, and a product with the value.
struct Steps {
  Step scores;
  std::vector<Step> between;
  Step result;
};

/// Raises ValueError for words that mean nothing, or that do not use up the lists. The result
/// points into the arguments.
Steps parse_steps(std::string_view words, at::TensorList tensors, c10::ArrayRef<double> numbers,
                  c10::IntArrayRef integers);

/// What a step that is no product makes of the scores. `dtypes` are those of the results so far.
at::Tensor apply_step(const Step& step, const at::Tensor& scores,
                      c10::ArrayRef<c10::ScalarType> dtypes);

}  // namespace hotops::ops::composite
