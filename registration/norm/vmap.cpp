// A batch is more rows. Our kernels have one weight and one bias for all rows, so calls that map
// over those go to stock's rules.
#include "registration/common/vmap.h"

#include <algorithm>

#include "registration/norm/operators.h"

namespace hotops::registration::norm {
namespace {

/// `rank` is that of what is normalized. A longer shape is an error, and must not reach the batch.
bool is_more_rows(int64_t rank, Shape shape, const OptionalTensor& weight,
                  const OptionalTensor& bias = {}) {
  return std::ssize(shape) <= rank && !(weight && is_mapped(*weight)) &&
         !(bias && is_mapped(*bias));
}

Tensor layer_norm_vmap(const Tensor& x, Shape shape, const OptionalTensor& weight,
                       const OptionalTensor& bias, double eps) {
  if (!is_more_rows(x.dim(), shape, weight, bias))
    return LayerNorm::stock(x, shape, weight, bias, eps);
  Batch batch(x.dim());
  return batch.wrap(LayerNorm::call(batch.unwrap(x), shape, weight, bias, eps));
}

Tensor rms_norm_vmap(const Tensor& x, Shape shape, const OptionalTensor& weight, OptionalEps eps) {
  if (!is_more_rows(x.dim(), shape, weight)) return RmsNorm::stock(x, shape, weight, eps);
  Batch batch(x.dim());
  return batch.wrap(RmsNorm::call(batch.unwrap(x), shape, weight, eps));
}

NormAndSum add_layer_norm_vmap(const Tensor& x, const Tensor& residual, Shape shape,
                               const OptionalTensor& weight, const OptionalTensor& bias,
                               double eps) {
  const int64_t rank = std::max(x.dim(), residual.dim());
  if (any_scalar(x, residual) || !is_more_rows(rank, shape, weight, bias))
    return add_then<LayerNorm>(x, residual, shape, weight, bias, eps);
  Batch batch(rank);
  return batch.wrap(
      AddLayerNorm::call(batch.unwrap(x), batch.unwrap(residual), shape, weight, bias, eps));
}

NormAndSum add_rms_norm_vmap(const Tensor& x, const Tensor& residual, Shape shape,
                             const OptionalTensor& weight, OptionalEps eps) {
  const int64_t rank = std::max(x.dim(), residual.dim());
  if (any_scalar(x, residual) || !is_more_rows(rank, shape, weight))
    return add_then<RmsNorm>(x, residual, shape, weight, eps);
  Batch batch(rank);
  return batch.wrap(AddRmsNorm::call(batch.unwrap(x), batch.unwrap(residual), shape, weight, eps));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  LayerNorm::add(library, DispatchKey::FuncTorchBatched, layer_norm_vmap);
  RmsNorm::add(library, DispatchKey::FuncTorchBatched, rms_norm_vmap);
  AddLayerNorm::add(library, DispatchKey::FuncTorchBatched, add_layer_norm_vmap);
  AddRmsNorm::add(library, DispatchKey::FuncTorchBatched, add_rms_norm_vmap);
  // Each sample has its own sums over the rows, which our kernels cannot keep apart.
  NormBackward::add(library, DispatchKey::FuncTorchBatched, NormBackward::stock);
}

}  // namespace hotops::registration::norm
