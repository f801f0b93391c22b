// Decides which input goes to which parameter.
#pragma once

#include <ATen/core/function_schema.h>

#include "hotops/arguments.h"

namespace hotops::graphs {

/// An argument that does not fit gets an InputError that shows the signature.
Arguments bind_inputs(const Inputs& inputs, const c10::FunctionSchema& signature,
                      c10::Device device);

}  // namespace hotops::graphs
