#include <torch/library.h>

#include "registration/gate/operators.h"
#include "registration/matmul/operators.h"
#include "registration/scan/operators.h"

namespace hotops::registration {

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  // Defining an operator twice would abort the process, so a second copy of this library leaves
  // the work to the first.
  if (c10::Dispatcher::singleton().findSchema({Swish::kName, ""})) return;

  for (auto* add : {add_scan_kernels, add_scan_autograd, add_scan_vmap,  //
                    add_gate_kernels, add_gate_autograd, add_gate_vmap,  //
                    add_product_kernels, add_product_autograd, add_product_vmap}) {
    add(library);
  }
}

}  // namespace hotops::registration
