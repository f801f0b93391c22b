#pragma once

#include "ops/conv/cpu/kernels.h"

namespace hotops::ops::conv::cpu {

constexpr int64_t kMostDepth = 60 * kChunk;  ///< A longer sum would pass the bound on its error.
constexpr int64_t kMostTaps = 512;           ///< Along one axis. Each takes a mask for each run.

ChooseKernels* chosen_kernels();

/// The order of a result's sum depends on the weight's shape alone. Unless it is a product, a
/// window has at most kChunk taps.
void convolve(const Problem& problem, ChooseKernels* choose = chosen_kernels());

}  // namespace hotops::ops::conv::cpu
