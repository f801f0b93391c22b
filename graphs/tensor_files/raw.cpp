#include <ATen/ops/empty.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "graphs/common/values.h"
#include "graphs/tensor_files/formats.h"

namespace hotops::graphs {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor files are little-endian");

/// Faulting in small pages would take longer than the reading itself.
void ask_for_huge_pages(const at::Tensor& tensor) {
  if (tensor.nbytes() < (4 << 20)) return;
  auto* data = static_cast<char*>(tensor.data_ptr());
  const size_t skipped = -reinterpret_cast<uintptr_t>(data) % ::sysconf(_SC_PAGESIZE);
  ::madvise(data + skipped, tensor.nbytes() - skipped, MADV_HUGEPAGE);
}

}  // namespace

uint64_t array_bytes(c10::IntArrayRef shape, uint64_t element_size) {
  if (shape.size() > kMaxDimensions) {
    refuse("a shape of ", shape.size(), " dimensions is past the limit of ", kMaxDimensions);
  }
  auto bytes = static_cast<int64_t>(element_size);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      refuse("the shape ", shape, " is impossible");
    }
  }
  return std::ranges::find(shape, 0) == shape.end() ? bytes : 0;
}

at::Tensor shape_alone(c10::IntArrayRef shape) {
  array_bytes(shape, 1);
  return at::empty(shape, at::TensorOptions(at::kMeta).dtype(at::kByte));
}

at::Tensor read_raw(ByteStream& stream, c10::ScalarType dtype, c10::IntArrayRef shape,
                    bool column_major) {
  stream.require(array_bytes(shape, c10::elementSize(dtype)), describe(dtype, shape));
  // NumPy takes any nonzero byte for true, where torch's kernels need a 1.
  const at::Tensor tensor = at::empty(shape, dtype == at::kBool ? at::kByte : dtype);
  ask_for_huge_pages(tensor);
  if (column_major) {
    std::vector<int64_t> reversed(shape.size());
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    for (const at::Tensor& piece : pieces(tensor.permute(reversed))) {
      piece.copy_(read_raw(stream, piece.scalar_type(), piece.sizes()));
    }
  } else {
    stream.read(tensor.data_ptr(), tensor.nbytes());
  }
  return dtype == at::kBool ? tensor.clamp_max_(1).view(at::kBool) : tensor;
}

Chunks raw_chunks(const at::Tensor& tensor, std::string header) {
  return [header = std::move(header), parts = pieces(tensor), host = at::Tensor(), started = false,
          next = size_t{0}]() mutable -> std::string_view {
    if (!std::exchange(started, true) && !header.empty()) return header;
    host.reset();
    if (next == parts.size()) return {};
    host = parts[next++].contiguous().cpu();
    return {static_cast<const char*>(host.const_data_ptr()), host.nbytes()};
  };
}

void write_chunks(const Chunks& next, std::ostream& out) {
  for (std::string_view chunk = next(); !chunk.empty(); chunk = next()) out << chunk;
}

c10::IValue read_named(const std::vector<std::string>& names, const Key& key,
                       const std::function<c10::IValue(size_t)>& read) {
  const auto read_one = [&](size_t i) {
    return reading("'" + names[i] + "'", [&] { return read(i); });
  };
  if (key) {
    const auto found = std::ranges::find(names, *key);
    if (found == names.end()) refuse("has no '", *key, "'; its entries are ", listing(names));
    return read_one(found - names.begin());
  }
  auto all = any_dict();
  for (size_t i = 0; i < names.size(); ++i) all.insert(names[i], read_one(i));
  return all;
}

}  // namespace hotops::graphs
