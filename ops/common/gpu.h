#pragma once

#include <string_view>

namespace hotops::ops {

/// A GPU's published peak rates, in TFLOP/s and TB/s. The defaults are an H100 SXM's, for which the
/// cost models are written.
struct Rates {
  double fp32 = 67;
  double fp16 = 989;  ///< On the tensor cores, as is fp64.
  double fp64 = 67;
  double memory = 3.35;

  constexpr double relative_fp32() const { return fp32 / Rates{}.fp32; }
  constexpr double relative_memory() const { return memory / Rates{}.memory; }
};

/// The rates of a Hopper GPU with this name, or of a MIG slice of one that has `sm_count` SMs.
Rates hopper_rates(std::string_view name, int sm_count);

/// What routes and plans know about a GPU.
struct Gpu {
  int sm_count = 0;
  int shared_bytes = 0;             ///< The most that one block may ask for.
  bool has_kernels = false;         ///< This build holds portable kernels that run on it.
  bool has_hopper_kernels = false;  ///< And those for sm_90a.
  Rates rates{};
};

}  // namespace hotops::ops
