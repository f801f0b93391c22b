// Compiled once per instruction set. A row is read from memory for its statistics, and read again
// from the cache. Each pass prefetches for a later one, so that memory is never idle.
#include "ops/norm/cpu/kernels.h"

#include <cfloat>

#include "ops/common/cpu/upcoming.h"
#include "ops/norm/cpu/row_sums.h"

namespace hotops::ops::norm::cpu::HOTOPS_ISA {
namespace {

/// The row that a pass will need next, if it is to be prefetched. On narrow rows, even prefetching
/// an address in the cache would take a fifth longer.
class Upcoming {
 public:
  Upcoming(bool is_wanted, const void* data, int64_t element_size, int64_t first)
      : is_wanted_(is_wanted), array_(data, element_size, first) {}

  void prefetch(int64_t index) const {
    if (is_wanted_) array_.prefetch(index);
  }

 private:
  bool is_wanted_;
  ops::cpu::Upcoming array_;
};

template <class T>
const T* row_of(const Operand& operand, int64_t row) {
  return static_cast<const T*>(operand.data) + row * operand.strides[0];
}

template <class T>
Upcoming upcoming_row(bool prefetches, const Operand& operand, int64_t row) {
  return {prefetches && operand.data, operand.data, sizeof(T), row * operand.strides[0]};
}

/// A row's statistics come at the end of a long chain of dependent steps. So narrow rows go through
/// each pass in batches, whose chains the processor overlaps.
constexpr int64_t kLargestBatch = 8;

int64_t batch_size(int64_t width) {
  constexpr int64_t kElements = 512;  // A batch stays in the first-level cache.
  return width > kElements                   ? 1
         : width * kLargestBatch > kElements ? kElements / width
                                             : kLargestBatch;
}

/// One row of x, and what its sums say.
template <class T>
struct MeasuredRow {
  const T* x;
  double mean;
  double variance;
};

/// `share` is 1 / width.
template <class T, bool kCentered>
MeasuredRow<T> measured_row(const T* x, int64_t width, double share, Upcoming upcoming) {
  const RowSums sums = sum_row(width, [&](int64_t i, auto count) {
    upcoming.prefetch(i);
    const Floats v = read<float>(x + i, count);
    return Factors{v, v};
  });
  double mean = kCentered ? sums.terms * share : 0;
  double variance = sums.products * share - mean * mean;
  // That difference is good while the mean is small beside the spread. If not, the sums are
  // taken again around the mean, where nothing cancels.
  const bool is_good = 4 * mean * mean <= variance && variance <= FLT_MAX;
  if (kCentered && !is_good) {
    const auto pivot = static_cast<float>(mean);
    const RowSums around = sum_row(width, [&](int64_t i, auto count) {
      const Floats v = within(read<float>(x + i, count) - pivot, count);
      return Factors{v, v};
    });
    const double offset = around.terms * share;
    mean = pivot + offset;
    variance = around.products * share - offset * offset;
    if (variance < 0) variance = 0;
  }
  return {x, mean, variance};
}

/// One row of x, as it is after normalizing and before the weight and the bias.
template <class T, bool kCentered>
class NormalizedRow {
 public:
  NormalizedRow() = default;

  NormalizedRow(const MeasuredRow<T>& row, float eps) : x_(row.x) {
    const double scale = 1 / __builtin_sqrt(row.variance + eps);
    scale_ = static_cast<float>(scale);
    mean_ = static_cast<float>(row.mean);
    shift_ = static_cast<float>((mean_ - row.mean) * scale);
  }

  Floats at(int64_t i, auto count) const {
    const Floats v = read<float>(x_ + i, count);
    return kCentered ? multiply_add(v - mean_, splat(scale_), splat(shift_)) : v * scale_;
  }

  /// 1 / sqrt(variance + eps)
  float scale() const { return scale_; }

 private:
  const T* x_;
  float scale_;
  float mean_;
  float shift_;  ///< Makes up for the rounding of the mean, which may be as large as the spread.
};

template <class T, bool kCentered>
[[gnu::flatten]] void forward(const Forward& run, bool prefetches) {
  const int64_t width = run.width;
  const int64_t batch = batch_size(width);
  const double share = 1.0 / static_cast<double>(width);
  const auto* weight = static_cast<const T*>(run.weight);
  const auto* bias = static_cast<const T*>(run.bias);
  auto* const results = static_cast<T*>(run.result);
  // A sum that is not wanted waits where its norm will go.
  auto* const sums = run.sum ? static_cast<T*>(run.sum) : results;

  const auto add = [&](int64_t row) {
    const T* x = row_of<T>(run.x, row);
    const T* residual = row_of<T>(run.residual, row);
    T* sum = sums + row * width;
    const Upcoming later_sum(prefetches, sum, sizeof(T), batch * width);
    for_each_vector<float>(width, [=](int64_t i, auto count) {
      later_sum.prefetch(i);
      write(sum + i, read<float>(x + i, count) + read<float>(residual + i, count), count);
    });
  };
  const auto measure = [&](int64_t row) {
    const T* x = run.residual.data ? sums + row * width : row_of<T>(run.x, row);
    const Upcoming later_result(prefetches, results, sizeof(T), (row + batch) * width);
    return measured_row<T, kCentered>(x, width, share, later_result);
  };
  const auto finish = [&](int64_t row, NormalizedRow<T, kCentered> normalized) {
    T* result = results + row * width;
    const Upcoming later_x = upcoming_row<T>(prefetches, run.x, row + batch);
    const Upcoming later_residual = upcoming_row<T>(prefetches, run.residual, row + batch);
    for_each_vector<float>(width, [=](int64_t i, auto count) {
      later_x.prefetch(i);
      later_residual.prefetch(i);
      Floats v = normalized.at(i, count);
      if (weight && bias) {
        v = multiply_add(v, read<float>(weight + i, count), read<float>(bias + i, count));
      } else if (weight) {
        v *= read<float>(weight + i, count);
      } else if (bias) {
        v += read<float>(bias + i, count);
      }
      write(result + i, v, count);
    });
  };
  for (int64_t first = 0; first < run.rows; first += batch) {
    const int64_t rows = run.rows - first < batch ? run.rows - first : batch;
    MeasuredRow<T> measured[kLargestBatch];
    NormalizedRow<T, kCentered> normalized[kLargestBatch];
    for (int64_t k = 0; k < rows && run.residual.data; ++k) add(first + k);
    for (int64_t k = 0; k < rows; ++k) measured[k] = measure(first + k);
    for (int64_t k = 0; k < rows; ++k) normalized[k] = {measured[k], run.eps};
    for (int64_t k = 0; k < rows; ++k) finish(first + k, normalized[k]);
  }
}

/// With n for the normalized row and g for grad * weight, the gradient of x is
/// (g - mean(g) - n * mean(g * n)) * scale. An RMS norm has no mean(g).
template <class T, bool kCentered>
[[gnu::flatten]] void backward(const Backward& run, bool prefetches, float* weight_sums,
                               float* bias_sums) {
  const int64_t width = run.width;
  const int64_t batch = batch_size(width);
  const double share = 1.0 / static_cast<double>(width);
  const auto* weight = static_cast<const T*>(run.weight);
  const auto weighted = [weight](Floats grad, int64_t i, auto count) {
    return weight ? grad * read<float>(weight + i, count) : grad;
  };

  const auto sum_gradient = [&](int64_t row, NormalizedRow<T, kCentered> normalized) {
    const T* grad = row_of<T>(run.grad, row);
    const Upcoming later_x = upcoming_row<T>(prefetches, run.x, row + batch);
    return sum_row(width, [=](int64_t i, auto count) {
      later_x.prefetch(i);
      const Floats g = read<float>(grad + i, count);
      const Floats n = within(normalized.at(i, count), count);
      if (weight_sums) store(weight_sums + i, multiply_add(g, n, load<Floats>(weight_sums + i)));
      if (bias_sums) store(bias_sums + i, g + load<Floats>(bias_sums + i));
      return Factors{weighted(g, i, count), n};
    });
  };
  const auto finish = [&](int64_t row, NormalizedRow<T, kCentered> normalized, RowSums sums) {
    const T* grad = row_of<T>(run.grad, row);
    const T* sum_grad = run.sum_grad.data ? row_of<T>(run.sum_grad, row) : nullptr;
    T* x_grad = static_cast<T*>(run.x_grad) + row * width;
    const float mean = kCentered ? static_cast<float>(sums.terms * share) : 0;
    const Floats slope = splat(static_cast<float>(-sums.products * share));
    const Upcoming later_x_grad(prefetches, x_grad, sizeof(T), batch * width);
    const Upcoming later_sum_grad = upcoming_row<T>(prefetches, run.sum_grad, row + batch);
    for_each_vector<float>(width, [=](int64_t i, auto count) {
      later_x_grad.prefetch(i);
      later_sum_grad.prefetch(i);
      const Floats g = weighted(read<float>(grad + i, count), i, count);
      Floats v = multiply_add(normalized.at(i, count), slope, g - mean) * normalized.scale();
      if (sum_grad) v += read<float>(sum_grad + i, count);
      write(x_grad + i, v, count);
    });
  };
  for (int64_t first = 0; first < run.rows; first += batch) {
    const int64_t rows = run.rows - first < batch ? run.rows - first : batch;
    MeasuredRow<T> measured[kLargestBatch];
    NormalizedRow<T, kCentered> normalized[kLargestBatch];
    RowSums sums[kLargestBatch];
    for (int64_t k = 0; k < rows; ++k) {
      measured[k] =
          measured_row<T, kCentered>(row_of<T>(run.x, first + k), width, share,
                                     upcoming_row<T>(prefetches, run.grad, first + k + batch));
    }
    for (int64_t k = 0; k < rows; ++k) normalized[k] = {measured[k], run.eps};
    for (int64_t k = 0; k < rows; ++k) sums[k] = sum_gradient(first + k, normalized[k]);
    for (int64_t k = 0; k < rows && run.x_grad; ++k) finish(first + k, normalized[k], sums[k]);
  }
}

template <class T>
[[gnu::flatten]] void add_up(const float* sums, int64_t arrays, int64_t pitch, int64_t columns,
                             void* result) {
  for_each_vector<float>(columns, [=](int64_t i, auto count) {
    Vec<double, kLanes<float>> total{};
    for (int64_t array = 0; array < arrays; ++array)
      total += convert<double>(load<Floats>(sums + array * pitch + i));
    write(static_cast<T*>(result) + i, convert<float>(total), count);
  });
}

template <class T>
Kernels kernels_for(bool is_centered) {
  if (is_centered) return {forward<T, true>, backward<T, true>, add_up<T>};
  return {forward<T, false>, backward<T, false>, add_up<T>};
}

}  // namespace

Kernels norm_kernels(Dtype dtype, bool is_centered) {
  if (dtype == Dtype::kHalf) return kernels_for<Half>(is_centered);
  if (dtype == Dtype::kBFloat16) return kernels_for<BFloat16>(is_centered);
  return kernels_for<float>(is_centered);
}

}  // namespace hotops::ops::norm::cpu::HOTOPS_ISA
