// What becomes of a product's sums: an epilogue adds its terms, then its activation is applied, and
// the values go to its results.
#pragma once

#include <concepts>

#include "ops/common/activation.h"
#include "ops/split/seams.h"

namespace hotops::ops::split {

/// Which result.
struct Place {
  int product;  ///< Its number in the batch.
  int row;
  int column;
};

/// The mainloop also calls `add_terms(sums)` with all of a warp's share of a tile, in registers;
/// see WarpSums. Both forms must compute the same.
template <class E>
concept Epilogue = requires(const E epilogue, Place place) {
  /// A Results, with or without seams.
  { epilogue.results.from(place.column) } -> std::same_as<Matrix<float>>;
  { epilogue.activation } -> std::convertible_to<Activation>;
  /// If not, single sums need not be passed to `add_terms`.
  { epilogue.has_terms } -> std::convertible_to<bool>;
  { epilogue.add_terms(float{}, place) } -> std::same_as<float>;
  { epilogue.add_terms(double{}, place) } -> std::same_as<double>;
  /// A number for each column that reaches the mainloop in shared memory, ahead of its use.
  { epilogue.column_term(place.column) } -> std::same_as<float>;
  /// One thread with few registers calls this, shortly before these results need their terms.
  epilogue.prefetch(place, /*rows=*/int{}, /*columns=*/int{});
};

}  // namespace hotops::ops::split
