// Runs a problem on the kernels of a device, whose route it shows in the profiler.
#pragma once

#include <c10/core/Device.h>

#include "ops/norm/problem.h"

namespace hotops::ops::norm {

void launch(const Forward& problem, c10::Device device);

void launch(const Backward& problem, c10::Device device);

}  // namespace hotops::ops::norm
