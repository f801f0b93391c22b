#include <torch/library.h>

#include "ops/gate/gate.h"

namespace hotops::gate {
namespace {

TORCH_LIBRARY_FRAGMENT(hotops, m) {
  m.def("swish(Tensor x, float beta=1.0) -> Tensor");
  m.def("swiglu(Tensor gate, Tensor up) -> Tensor");
}

TORCH_LIBRARY_IMPL(hotops, CompositeExplicitAutograd, m) {
  m.impl("swish", ops::swish);
  m.impl("swiglu", ops::swiglu);
}

}  // namespace
}  // namespace hotops::gate
