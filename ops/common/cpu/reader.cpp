#include "ops/common/cpu/reader.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

namespace hotops::ops::cpu {
namespace {

// Below this many elements, starting a loop over a run costs more than the run.
constexpr int64_t kShortRun = 16;

// Every CPU has vectors of this size.
constexpr int kSquareBytes = 16;

// Takes lanes from the two vectors in turn, from the start of each one's first or second half.
template <int kHalf, class V, int... kLane>
V interleave(V a, V b, std::integer_sequence<int, kLane...>) {
  constexpr int kSide = sizeof...(kLane);
  return __builtin_shufflevector(a, b, (kHalf * kSide / 2 + kLane / 2 + kLane % 2 * kSide)...);
}

// Transposes the square whose columns are one vector each. Interleaving each vector of the first
// half with its fellow in the second, log2(side) times over, does that.
template <class T, int... kLane>
void transpose_square(const T* from, int64_t stride, T* to, int64_t pitch,
                      std::integer_sequence<int, kLane...> lanes) {
  constexpr int kSide = sizeof...(kLane);
  using Vector [[gnu::vector_size(kSquareBytes)]] = T;
  Vector lines[kSide];
  (std::memcpy(&lines[kLane], from + kLane * stride, kSquareBytes), ...);
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
    const Vector mixed[] = {
        interleave<kLane % 2>(lines[kLane / 2], lines[kLane / 2 + kSide / 2], lanes)...};
    ((lines[kLane] = mixed[kLane]), ...);
  }
  (std::memcpy(to + kLane * pitch, &lines[kLane], kSquareBytes), ...);
}

// Transposes a matrix with `kFew` columns, or with `kFew` rows and no gaps, and says whether it was
// one. With that size known, the compiler vectorizes the loops.
template <int kFew, class T>
bool transpose_narrow(const T* from, int64_t rows, int64_t width, int64_t stride,
                      T* __restrict to) {
  if (width == kFew) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int column = 0; column < kFew; ++column)
        to[row * kFew + column] = from[column * stride + row];
    }
    return true;
  }
  if (rows != kFew || stride != kFew) return false;
  for (int64_t column = 0; column < width; ++column) {
    for (int row = 0; row < kFew; ++row) to[row * width + column] = from[column * kFew + row];
  }
  return true;
}

// Copies a strided matrix to a dense one.
template <class T>
void copy_matrix(const T* from, int64_t rows, int64_t row_stride, int64_t width, int64_t stride,
                 T* __restrict to) {
  constexpr int64_t kSide = kSquareBytes / sizeof(T);
  const bool transposed = row_stride > 0 && row_stride < stride;
  if (row_stride == 1 && (transpose_narrow<2>(from, rows, width, stride, to) ||
                          transpose_narrow<3>(from, rows, width, stride, to) ||
                          transpose_narrow<4>(from, rows, width, stride, to))) {
    return;
  }
  if (transposed && row_stride == 1 && rows >= kSide && width >= kSide) {
    // The last square in each direction overlaps the one before.
    for (int64_t left = 0; left < width; left += kSide) {
      const int64_t column = std::min(left, width - kSide);
      for (int64_t top = 0; top < rows; top += kSide) {
        const int64_t row = std::min(top, rows - kSide);
        transpose_square(from + column * stride + row, stride, to + row * width + column, width,
                         std::make_integer_sequence<int, kSide>{});
      }
    }
    return;
  }
  if (rows > 1 && (width < kShortRun || (transposed && rows >= kShortRun))) {
    for (int64_t column = 0; column < width; ++column, from += stride, ++to) {
#pragma GCC unroll 4
      for (int64_t row = 0; row < rows; ++row) to[row * width] = from[row * row_stride];
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row, from += row_stride, to += width) {
    if (stride == 0) {
      std::fill_n(to, width, *from);
    } else if (stride == 1) {
      std::memcpy(to, from, width * sizeof(T));
    } else {
#pragma GCC unroll 4
      for (int64_t column = 0; column < width; ++column) to[column] = from[column * stride];
    }
  }
}

}  // namespace

Reader::Reader(const Operand& operand) : operand_(operand), size_(size_of(operand.dtype)) {
  operand_.sizes[operand_.dims - 1] = std::numeric_limits<int64_t>::max();  // It never wraps.
}

const void* Reader::read_block(int64_t start, int64_t rows, int64_t pitch, int64_t width) {
  const Position from = locate(start);
  if (operand_.dense()) {
    prefetch_runs(address(start), rows, pitch * size_, width * size_);
    copy(start, rows, pitch, width, buffer_.data());
    return buffer_.data();
  }
  int64_t place = 1;
  for (int dim = 1; dim < operand_.dims; ++dim) {
    place *= operand_.sizes[dim - 1];
    if (place == pitch && from.digits[0] + width <= operand_.sizes[0] &&
        from.digits[dim] + rows <= operand_.sizes[dim]) {
      if (operand_.strides[dim] == 1) {
        prefetch_runs(address(from.offset), width, operand_.strides[0] * size_, rows * size_);
      }
      copy(from.offset, rows, operand_.strides[dim], width, buffer_.data());
      return buffer_.data();
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    gather(locate(start + row * pitch), width, buffer_.data() + row * width * size_);
  }
  return buffer_.data();
}

int64_t Reader::best_count(int64_t start, int64_t count) const {
  const int64_t run = operand_.sizes[0];
  if (operand_.dims == 1 || !has_long_runs()) return count;
  return std::min(count, run - start % run);
}

Upcoming Reader::upcoming(int64_t start) const {
  if (operand_.data == nullptr || !has_long_runs()) return {};
  return {operand_.data, size_, operand_.dense() ? start : locate(start).offset};
}

Reader::Position Reader::locate(int64_t index) const {
  Position position;
  for (int dim = 0; dim < operand_.dims; ++dim) {
    const int64_t size = operand_.sizes[dim];
    const int64_t rest = index < size ? 0 : index / size;
    position.digits[dim] = index - rest * size;
    position.offset += position.digits[dim] * operand_.strides[dim];
    index = rest;
  }
  return position;
}

const void* Reader::read_strided(int64_t start, int64_t count) {
  const Position from = locate(start);
  if (operand_.strides[0] == 1 && from.digits[0] + count <= operand_.sizes[0]) {
    return address(from.offset);
  }
  gather(from, count, buffer_.data());
  return buffer_.data();
}

// Each step copies part of a run along the lowest dim, or as many whole runs as the next dim has.
void Reader::gather(Position from, int64_t count, std::byte* out) const {
  const auto& sizes = operand_.sizes;
  const auto& strides = operand_.strides;
  auto& [digits, offset] = from;
  while (count > 0) {
    const int64_t width = std::min(count, sizes[0] - digits[0]);
    const bool whole = width == sizes[0];
    const int64_t rows = whole ? std::min(count / width, sizes[1] - digits[1]) : 1;
    copy(offset, rows, strides[1], width, out);
    out += rows * width * size_;
    count -= rows * width;

    int dim = whole ? 1 : 0;
    for (int64_t step = whole ? rows : width;; step = 1, ++dim) {
      digits[dim] += step;
      offset += step * strides[dim];
      if (digits[dim] < sizes[dim]) break;
      digits[dim] = 0;
      offset -= sizes[dim] * strides[dim];
    }
  }
}

void Reader::copy(int64_t offset, int64_t rows, int64_t row_stride, int64_t width,
                  std::byte* out) const {
  const auto copy_as = [&]<class T>(T) {
    copy_matrix(reinterpret_cast<const T*>(address(offset)), rows, row_stride, width,
                operand_.strides[0], reinterpret_cast<T*>(out));
  };
  if (size_ == 1) return copy_as(uint8_t{});
  if (size_ == 2) return copy_as(uint16_t{});
  if (size_ == 4) return copy_as(uint32_t{});
  copy_as(uint64_t{});
}

}  // namespace hotops::ops::cpu
