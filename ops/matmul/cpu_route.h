// Chooses between our kernel and stock, from a plain description of a product on the CPU.
#pragma once

#include <cstdint>

#include "ops/common/switches.h"

namespace hotops::ops::matmul::on_cpu {

inline constexpr char kRoute[] = "hotops::matmul/cpu";

/// The kernel's speed beside that of the BLAS behind stock's products.
enum class Kernel : uint8_t {
  kSlower,           ///< The CPU is not an x86 with AVX2.
  kAsFast,           ///< Only an epilogue can gain anything.
  kFasterOnFewRows,  ///< On an AMD CPU with AVX2 alone, where MKL is slow to pack a weight.
  kFaster,           ///< On an AMD CPU with AVX-512, of which MKL makes poor use.
};

/// What follows the product, beside a bias.
enum class Fused : uint8_t {
  kNothing,
  kCheapStep,    ///< A ReLU or a residual.
  kExponential,  ///< Any other activation, or a gate.
};

/// One FP32 product of m x k and k x n.
struct Call {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Fused fused = Fused::kNothing;
  Kernel kernel = Kernel::kSlower;
  Switch setting = Switch::kWhereFaster;
  bool has_dense_rows = true;     ///< In the left operand, which is otherwise slower to pack.
  bool has_dense_columns = true;  ///< In the right operand, as a linear layer's weight gives.
};

/// One of ops::reasons, or null for our kernel. The thread count plays no part, since it must
/// not change a result.
const char* why_stock(const Call& call);

}  // namespace hotops::ops::matmul::on_cpu
