#include "ops/attention/hopper.h"

#include "ops/common/reasons.h"

namespace hotops::ops::attention {

const char* why_stock(const Arguments& /*arguments*/) { return reasons::kDevice; }

Forward forward_on_hopper(const Arguments& /*arguments*/, bool /*keeps_statistics*/) {
  TORCH_INTERNAL_ASSERT(false, "hotops::attention: this build has no Hopper kernel");
}

Gradients backward_on_hopper(const at::Tensor& /*grad*/, const Arguments& /*arguments*/,
                             const at::Tensor& /*result*/, const at::Tensor& /*statistics*/,
                             Wanted /*wanted*/) {
  TORCH_INTERNAL_ASSERT(false, "hotops::attention: this build has no Hopper kernel");
}

}  // namespace hotops::ops::attention
