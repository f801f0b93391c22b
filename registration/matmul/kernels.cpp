// The products' schemas, their CPU, CUDA, Meta and Autocast kernels, and their C++ functions.
#include <hotops/ops.h>

#include "ops/matmul/matmul.h"
#include "registration/matmul/operators.h"

namespace hotops::registration::matmul {

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Matmul::define(library,
                 "(Tensor a, Tensor b, Tensor? bias=None, *, str activation=\"none\") -> Tensor",
                 product_kernel<ops::matmul::matmul>, Matmul::stock);
  Linear::define(
      library, "(Tensor x, Tensor weight, Tensor? bias=None, *, str activation=\"none\") -> Tensor",
      product_kernel<ops::matmul::linear>, Linear::stock);

  // Autocast asks for a 16-bit product, which is stock's work, and stock knows what to cast.
  for (const auto key : {DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA}) {
    Matmul::add(library, key, Matmul::unfused);
    Linear::add(library, key, Linear::unfused);
  }
}

}  // namespace hotops::registration::matmul

at::Tensor hotops::matmul(const at::Tensor& a, const at::Tensor& b,
                          const std::optional<at::Tensor>& bias, std::string_view activation) {
  return registration::matmul::Matmul::call(a, b, bias, activation);
}

at::Tensor hotops::linear(const at::Tensor& x, const at::Tensor& weight,
                          const std::optional<at::Tensor>& bias, std::string_view activation) {
  return registration::matmul::Linear::call(x, weight, bias, activation);
}
