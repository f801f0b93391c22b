#include "ops/common/tensor_cores.h"

#include <c10/util/Exception.h>

#include <cstdlib>
#include <string_view>

namespace hotops::ops {

TensorCores tensor_cores_setting() {
  const char* const set = std::getenv("HOTOPS_TENSOR_CORES");
  const std::string_view value = set ? set : "";
  if (value.empty()) return TensorCores::kWhereFaster;
  if (value == "always") return TensorCores::kAlways;
  TORCH_CHECK_VALUE(value == "never", "hotops: HOTOPS_TENSOR_CORES is '", value,
                    "'; set it to always or never, or unset it");
  return TensorCores::kNever;
}

}  // namespace hotops::ops
