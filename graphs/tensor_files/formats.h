// One reader and one writer per format. Errors give the cause alone, without the file's name.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "graphs/common/archive.h"

namespace hotops::graphs {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;
/// The one entry to read from a file of named tensors, or none to read all.
using Key = std::optional<std::string>;

/// How much of a file to read. Shapes come from headers alone, as tensors on the meta device.
enum class Extent { kData, kShapes };

at::Tensor read_npy(ByteStream& stream, Extent extent = Extent::kData);
c10::IValue read_npz(const Archive& archive, const Key& key, Extent extent = Extent::kData);
c10::IValue read_safetensors(const InputFile& file, const Key& key, Extent extent = Extent::kData);
c10::IValue read_torch_save(const Archive& archive, const Key& key);

/// As `read_tensor_file`, with Extent::kShapes. None for a torch.save file, which has no header.
c10::IValue read_tensor_shapes(const std::filesystem::path& path, const Key& key);

bool npy_holds(c10::ScalarType dtype);
bool safetensors_holds(c10::ScalarType dtype);
bool torch_save_holds(c10::ScalarType dtype);

void write_npy(const at::Tensor& tensor, std::ostream& out);
void write_npz(const NamedTensors& tensors, std::ostream& out);
void write_safetensors(const NamedTensors& tensors, std::ostream& out);
void write_torch_save(const c10::IValue& value, std::ostream& out);

/// Refuses a name whose extension is not that of a format above.
void check_tensor_file_name(const std::filesystem::path& path);

// What the formats share.

inline constexpr size_t kMaxDimensions = 64;

/// The bytes of a dense array. Refuses negative sizes and overflow.
uint64_t array_bytes(c10::IntArrayRef shape, uint64_t element_size);

/// A tensor with no data, whose dtype means nothing.
at::Tensor shape_alone(c10::IntArrayRef shape);

/// The next bytes of `stream` as a contiguous tensor. Allocates only if the stream has that many.
at::Tensor read_raw(ByteStream& stream, c10::ScalarType dtype, c10::IntArrayRef shape,
                    bool column_major = false);

/// `header`, and then the bytes of a tensor of any strides and device, in row-major order.
Chunks raw_chunks(const at::Tensor& tensor, std::string header = "");
void write_chunks(const Chunks& next, std::ostream& out);

/// Calls `read(index)` for the name that is `key`, or else for all to make a dictionary.
c10::IValue read_named(const std::vector<std::string>& names, const Key& key,
                       const std::function<c10::IValue(size_t)>& read);

}  // namespace hotops::graphs
