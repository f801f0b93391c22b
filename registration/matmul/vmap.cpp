#include "registration/common/vmap.h"

#include "registration/matmul/operators.h"

namespace hotops::registration {
namespace {

/// A batch of left operands is only more rows. Any other batch is stock's batched product.
template <class Op>
Tensor product_vmap(const Tensor& a, const Tensor& b, const OptionalTensor& bias,
                    std::string_view activation) {
  const Tensor row = bias.value_or(Tensor());
  if (is_mapped(b) || is_mapped(row) || !Op::is_plain(a, b, row)) {
    return Op::unfused(a, b, bias, activation);
  }
  Batch batch(a.dim());
  return batch.wrap(Op::call(batch.unwrap(a), b, bias, activation));
}

}  // namespace

void add_product_vmap(torch::Library& library) {
  Matmul::add(library, DispatchKey::FuncTorchBatched, product_vmap<Matmul>);
  Linear::add(library, DispatchKey::FuncTorchBatched, product_vmap<Linear>);
}

}  // namespace hotops::registration
