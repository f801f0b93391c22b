// An einsum of two operands, as one product of batched matrices.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

namespace hotops::ops::composite {

/// A label for each dim of the operands and of the result. The dims of an ellipsis get some too.
struct Equation {
  c10::DimVector a, b, result;
};

/// Empty unless the equation suits two operands of these ranks, and has no label twice in a term.
std::optional<Equation> parse_equation(std::string_view text, int64_t a_rank, int64_t b_rank);

/// The result's dims as torch.einsum lays them out: `batch` outermost, then `rows`, then `columns`.
struct Contraction {
  Equation equation;
  c10::DimVector sizes;                 ///< Of the result.
  c10::DimVector batch, rows, columns;  ///< Labels.
  c10::DimVector summed;
  bool swapped = false;  ///< The rows are those of `b`, and the columns those of `a`.

  /// The operands as (batch, rows, summed) and (batch, summed, columns). They may be copies.
  std::pair<at::Tensor, at::Tensor> matrices(const at::Tensor& a, const at::Tensor& b) const;

  /// The result, as a view of its elements in the order above.
  at::Tensor view_as_result(const at::Tensor& dense) const;
};

/// Empty unless the einsum is a product alone: it sums over dims that both operands have, at equal
/// sizes, and over no others.
std::optional<Contraction> plan_contraction(const Equation& equation, c10::IntArrayRef a_sizes,
                                            c10::IntArrayRef b_sizes);

/// Where `label` is among `labels`, or -1.
int64_t position_of(int64_t label, c10::IntArrayRef labels);

/// A view of `x`, whose dims have `labels`, with the dims in the order of `wanted`.
at::Tensor reorder(const at::Tensor& x, c10::IntArrayRef labels, c10::IntArrayRef wanted);

}  // namespace hotops::ops::composite
