// Chooses between our kernels and stock, from a plain description of a convolution.
#pragma once

#include "ops/common/cpu/isa.h"
#include "ops/common/gpu.h"
#include "ops/common/switches.h"
#include "ops/conv/problem.h"

namespace hotops::ops::conv {

namespace routes {

inline constexpr char kCpu[] = "hotops::conv/cpu";
inline constexpr char kCuda[] = "hotops::conv/cuda";          ///< Depthwise layers and pooling.
inline constexpr char kEpilogue[] = "hotops::conv/epilogue";  ///< It follows kStock, on a GPU.
inline constexpr char kHopper[] = "hotops::conv/hopper";
inline constexpr char kStock[] = "hotops::conv/stock";

}  // namespace routes

/// One of ops::reasons, or null for our CPU kernels. The thread count plays no part, since it must
/// not change a result.
const char* why_stock(const Problem& problem, ops::cpu::Isa isa = ops::cpu::chosen_isa(),
                      Switch setting = cpu_products_setting());

/// The same for the GPU's kernels that slide a window over each channel.
const char* why_not_slide(const Problem& problem);

/// Whether our GPU kernel for a problem should beat cuDNN's followed by generated code for the
/// epilogue. That code may have to pass over the result anyway, and then ours saves no pass.
bool beats_compiled_code(Problem problem, bool saves_a_pass, const Gpu& gpu, bool allows_tf32,
                         Switch setting);

}  // namespace hotops::ops::conv
