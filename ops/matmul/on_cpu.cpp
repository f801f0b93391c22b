#include "ops/matmul/on_cpu.h"

#include <ATen/Context.h>

#include "ops/common/results.h"
#include "ops/common/route.h"
#include "ops/matmul/cpu/product.h"
#include "ops/matmul/operands.h"

namespace hotops::ops::matmul::on_cpu {
namespace {

Kernel examine_cpu() {
#ifdef __x86_64__
  using ops::cpu::Isa;
  const Isa isa = ops::cpu::chosen_isa();
  if (isa >= Isa::kAvx2) {
    if (!__builtin_cpu_is("amd") || !at::hasMKL()) return Kernel::kAsFast;
    return isa == Isa::kAvx512 ? Kernel::kFaster : Kernel::kFasterOnFewRows;
  }
#endif
  return Kernel::kSlower;
}

/// A copy only if stock would make one too.
at::Tensor with_unit_stride(const at::Tensor& matrix) {
  const bool has_one = matrix.stride(0) == 1 || matrix.stride(1) == 1;
  return has_one ? matrix : matrix.clone(at::MemoryFormat::Contiguous);
}

split::Matrix<const float> matrix_of(const at::Tensor& matrix) {
  return {matrix.const_data_ptr<float>(), matrix.stride(0), matrix.stride(1)};
}

}  // namespace

const char* why_stock(const Operands& operands, Fused fused) {
  static const Kernel kernel = examine_cpu();
  const auto& [a, b, bias, is_weight] = operands;
  if (!holds_matrices(at::kCPU, a) || !holds_matrices(at::kCPU, b) || b.dim() != 2)
    return reasons::kInput;
  const int64_t n = b.size(is_weight ? 0 : 1);
  const int64_t k = b.size(is_weight ? 1 : 0);
  if (a.size(-1) != k || !is_row_bias(at::kCPU, bias, n)) return reasons::kInput;
  return why_stock(Call{a.numel() / k, n, k, fused, kernel, cpu_products_setting(),
                        a.stride(-1) == 1, b.stride(is_weight ? 1 : 0) == 1});
}

at::Tensor run(const Operands& operands, cpu::Epilogue epilogue) {
  HOTOPS_ROUTE(kRoute);
  const at::Tensor a = with_unit_stride(operands.a.flatten(0, -2));
  const at::Tensor b = with_unit_stride(operands.is_weight ? operands.b.t() : operands.b);
  const at::Tensor bias = operands.bias.defined() ? operands.bias.contiguous() : at::Tensor();
  if (bias.defined()) epilogue.bias = bias.const_data_ptr<float>();
  c10::DimVector sizes(operands.a.sizes());
  sizes.back() = b.size(1);
  at::Tensor result = empty_result(sizes, a);
  cpu::multiply({a.size(0), b.size(1), a.size(1), matrix_of(a), matrix_of(b), epilogue,
                 result.mutable_data_ptr<float>()});
  return result;
}

}  // namespace hotops::ops::matmul::on_cpu
