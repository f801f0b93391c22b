#include "ops/attention/route.h"

#include "ops/common/reasons.h"

namespace hotops::ops::attention {

const char* why_stock(const Call& call) {
  if (!call.gpu.has_hopper_kernels) return reasons::kDevice;
  if (call.sizes.padded_size() > kLargestHeadSize) return reasons::kInput;
  if (call.tensor_cores == TensorCores::kNever) return reasons::kSwitch;
  return nullptr;
}

}  // namespace hotops::ops::attention
