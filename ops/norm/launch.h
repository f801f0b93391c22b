// Runs a problem on the kernels of a device, whose route it shows in the profiler.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/norm/problem.h"

namespace hotops::ops::norm {

/// The `max_size` of route.h.
int64_t max_size_on(c10::Device device);

/// A contiguous tensor for the kernels to fill, with the device and dtype of `like`.
at::Tensor empty_result(at::IntArrayRef sizes, const at::Tensor& like);

void launch(const Forward& problem, c10::Device device);

void launch(const Backward& problem, c10::Device device);

}  // namespace hotops::ops::norm
