#include "ops/composite/route.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "ops/attention/hopper.h"
#include "ops/common/reasons.h"
#include "ops/common/tensors.h"
#include "ops/matmul/matmul.h"

namespace hotops::ops::composite {
namespace {

bool is_forced() {
  const char* const set = std::getenv("HOTOPS_DECOMPOSE");
  return set && std::string_view(set) == "1";
}

}  // namespace

bool is_ordinary(const at::Tensor& tensor) {
  return tensor.defined() && is_plain(tensor) && !at::isTensorSubclassLike(tensor);
}

const char* why_stock(at::TensorList operands) {
  const at::Tensor& first = operands.front();
  if (!first.defined()) return reasons::kInput;
  const bool forced = is_forced();
  if (const char* reason = forced ? nullptr : matmul::why_stock(first.device())) return reason;
  const c10::ScalarType dtype = first.scalar_type();
  const auto is_alike = [&](const at::Tensor& x) {
    return is_ordinary(x) && x.scalar_type() == dtype && x.device() == first.device() &&
           x.numel() > 0;
  };
  const bool suits = (dtype == at::kFloat || (forced && dtype == at::kDouble)) &&
                     std::ranges::all_of(operands, is_alike) &&
                     !at::autocast::is_autocast_enabled(first.device().type());
  return suits ? nullptr : reasons::kInput;
}

const char* why_stock_product(const at::Tensor& a, const at::Tensor& b) {
  return is_forced() ? nullptr : matmul::why_stock(a, b);
}

const char* why_stock_attention(const attention::Arguments& call) {
  return is_forced() ? nullptr : attention::why_stock(call);
}

}  // namespace hotops::ops::composite
