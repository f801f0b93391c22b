// Someone else's operator library, for the tests of --load.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

TORCH_LIBRARY(plugin, library) {
  library.def("sin(Tensor x) -> Tensor", [](const at::Tensor& x) { return x.sin(); });
}
