#pragma once

#include "ops/conv/arguments.h"

namespace hotops::ops::conv {

/// `stock::conv`, for dense CPU and CUDA tensors.
at::Tensor conv(const Convolution& call, const Epilogue& epilogue);

}  // namespace hotops::ops::conv
