#include "graphs/driver/spare_inputs.h"

namespace hotops::graphs::driver {

void spare_input(const std::filesystem::path& input, const Options& options) {
  for (const std::optional<std::filesystem::path>& output : {options.output, options.trace}) {
    std::error_code error;
    if (!output || !std::filesystem::equivalent(*output, input, error)) continue;
    refuse(output->string(), ": is an input, which writing would destroy; choose another name");
  }
}

}  // namespace hotops::graphs::driver
