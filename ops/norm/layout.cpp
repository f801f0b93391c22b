#include "ops/norm/layout.h"

#include <algorithm>

#include "ops/common/tensors.h"

namespace hotops::ops::norm {
namespace {

/// Stock sorts the dims of a sum by its inputs' strides. The first input that can tell two dims
/// apart decides, which one that is broadcast along either cannot.
enum class Vote : uint8_t { kKeepsAllDims, kKeepsSomeDims, kMovesDims };

Vote vote_of(const at::Tensor& input, at::IntArrayRef sizes) {
  Vote vote = Vote::kKeepsAllDims;
  int64_t least = 1;  // For the next slower dim to stay where it is.
  for (int64_t back = 1; back <= std::ssize(sizes); ++back) {
    const int64_t size = sizes[sizes.size() - back];
    if (back > input.dim() || input.size(-back) != size || input.stride(-back) == 0) {
      vote = Vote::kKeepsSomeDims;
      continue;
    }
    if (input.stride(-back) < least) return Vote::kMovesDims;
    least = input.stride(-back) + (size > 1 ? 1 : 0);
  }
  return vote;
}

}  // namespace

std::optional<Operand> rows_of(const at::Tensor& tensor, at::IntArrayRef sizes, int64_t width) {
  std::optional<Operand> operand = describe(tensor, sizes);
  if (!operand || width == 1) return operand;
  // The lowest digit counts elements, and must span whole rows. From here on it counts those.
  if (operand->strides[0] != 1 || operand->sizes[0] % width != 0) return std::nullopt;
  operand->sizes[0] /= width;
  operand->strides[0] = width;
  if (operand->sizes[0] == 1 && operand->dims > 1) {
    --operand->dims;
    std::shift_left(operand->sizes.begin(), operand->sizes.end(), 1);
    std::shift_left(operand->strides.begin(), operand->strides.end(), 1);
  }
  return operand;
}

bool has_contiguous_sum(const at::Tensor& x, const at::Tensor& residual, at::IntArrayRef sizes) {
  if (x.is_contiguous() && residual.is_contiguous() && x.sizes() == residual.sizes()) return true;
  const Vote first = vote_of(x, sizes);
  return first == Vote::kKeepsAllDims ||
         (first == Vote::kKeepsSomeDims && vote_of(residual, sizes) != Vote::kMovesDims);
}

bool is_channels_last(const at::Tensor& x) {
  return !x.is_contiguous() && x.suggest_memory_format() != c10::MemoryFormat::Contiguous;
}

}  // namespace hotops::ops::norm
