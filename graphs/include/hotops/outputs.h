// Names the values inside a model's result, and compares two results.
#pragma once

#include <ATen/core/ivalue.h>

#include <string>
#include <vector>

namespace hotops::graphs {

/// A tensor, number, string or None inside a result.
struct Output {
  std::string name;
  c10::IValue value;
};

/// Walks tuples, lists, dictionaries and objects: `output`, `output.0`, `output.KEY`.
std::vector<Output> flatten(const c10::IValue& result, const std::string& name = "output");

/// How one output differs from its reference. The figures cover the elements finite in both.
struct Difference {
  std::string name;
  /// Says what no tolerance could excuse: another shape, dtype, string or integer, a missing
  /// output, or NaN or infinity in other places. Empty if there is nothing of the kind.
  std::string mismatch = {};
  c10::ScalarType dtype = c10::ScalarType::Undefined;  ///< of the reference, if it is numeric
  double max_error = 0;                                ///< max |result - reference|
  double max_reference = 0;                            ///< max |reference| where they differ
  double relative_error = 0;                           ///< ‖result - reference‖ / ‖reference‖
};

/// One entry per output of either result. Computes in float64, a bounded piece at a time.
std::vector<Difference> compare(const c10::IValue& result, const c10::IValue& reference);
/// The same for values that have their names already.
std::vector<Difference> compare_outputs(const std::vector<Output>& result,
                                        const std::vector<Output>& reference);

}  // namespace hotops::graphs
