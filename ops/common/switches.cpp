#include "ops/common/switches.h"

#include <c10/util/Exception.h>

#include <cstdlib>
#include <string_view>

namespace hotops::ops {
namespace {

Switch setting_of(const char* variable) {
  const char* const set = std::getenv(variable);
  const std::string_view value = set ? set : "";
  if (value.empty()) return Switch::kWhereFaster;
  if (value == "always") return Switch::kAlways;
  TORCH_CHECK_VALUE(value == "never", "hotops: ", variable, " is '", value,
                    "'; set it to always or never, or unset it");
  return Switch::kNever;
}

}  // namespace

Switch tensor_cores_setting() { return setting_of("HOTOPS_TENSOR_CORES"); }

Switch cpu_products_setting() { return setting_of("HOTOPS_CPU_PRODUCTS"); }

}  // namespace hotops::ops
