#include <torch/library.h>

#include "ops/matmul/matmul.h"

namespace hotops::product {
namespace {

template <auto Product>
at::Tensor kernel(const at::Tensor& a, const at::Tensor& b, const std::optional<at::Tensor>& bias,
                  std::string_view activation) {
  return Product(a, b, bias, ops::parse_activation(activation));
}

TORCH_LIBRARY_FRAGMENT(hotops, m) {
  m.def("matmul(Tensor a, Tensor b, Tensor? bias=None, *, str activation=\"none\") -> Tensor");
  m.def("linear(Tensor x, Tensor weight, Tensor? bias=None, *, str activation=\"none\") -> Tensor");
}

TORCH_LIBRARY_IMPL(hotops, CompositeExplicitAutograd, m) {
  m.impl("matmul", kernel<ops::matmul>);
  m.impl("linear", kernel<ops::linear>);
}

}  // namespace
}  // namespace hotops::product
