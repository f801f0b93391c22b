// A batch of left operands is only more rows. Any other batch makes a batched product.
#include "registration/common/vmap.h"

#include <algorithm>

#include "registration/matmul/layouts.h"
#include "registration/matmul/operators.h"

namespace hotops::registration::matmul {
namespace {

/// For operands of two dims or more.
template <class Op>
Tensor as_batched_product(const Tensor& a, const Tensor& b, const OptionalTensor& bias,
                          std::string_view activation) {
  Batch batch(std::max(a.dim(), b.dim()));
  const Tensor right = batch.unwrap(b);
  return batch.wrap(Matmul::call(batch.unwrap(a), Op::kIsLinear ? transposed(right) : right,
                                 batch.unwrap(bias), activation));
}

template <class Op>
Tensor product_vmap(const Tensor& a, const Tensor& b, const OptionalTensor& bias,
                    std::string_view activation) {
  const Tensor row = bias.value_or(Tensor());
  if (!Op::is_plain(a, b, row)) return Op::in_steps(a, b, bias, activation);
  if (b.dim() > 2) return as_batched_product<Op>(a, b, bias, activation);
  if (!is_mapped(b) && !is_mapped(row)) {
    Batch batch(a.dim());
    return batch.wrap(Op::call(batch.unwrap(a), b, bias, activation));
  }
  // The dims of `a` become rows, so that each matrix of b is not repeated along them.
  Tensor result = as_batched_product<Op>(as_rows(a), b, bias, activation);
  if (a.dim() == 2) return result;
  c10::SymDimVector sizes(a.sym_sizes().begin(), a.sym_sizes().end());
  sizes.back() = result.sym_size(-1);
  return result.reshape_symint(sizes);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Matmul::add(library, DispatchKey::FuncTorchBatched, product_vmap<Matmul>);
  Linear::add(library, DispatchKey::FuncTorchBatched, product_vmap<Linear>);
}

}  // namespace hotops::registration::matmul
