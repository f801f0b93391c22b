#include "hotops/tensor_files.h"

#include <algorithm>
#include <array>
#include <set>

#include "graphs/common/atomic_file.h"
#include "graphs/common/values.h"
#include "graphs/tensor_files/formats.h"
#include "hotops/outputs.h"

namespace hotops::graphs {
namespace {

struct OutputFormat {
  std::string_view extension;
  bool (*holds)(c10::ScalarType);
  /// Null for the format that keeps nesting, strings and None.
  void (*write)(const NamedTensors&, std::ostream&);
  bool single = false;
};

void write_only_npy(const NamedTensors& tensors, std::ostream& out) {
  write_npy(tensors[0].second, out);
}

constexpr std::array<OutputFormat, 4> kOutputFormats = {
    {{".npy", npy_holds, write_only_npy, /*single=*/true},
     {".npz", npy_holds, write_npz},
     {".safetensors", safetensors_holds, write_safetensors},
     {".pt", torch_save_holds, nullptr}}};

const OutputFormat& output_format(const std::filesystem::path& path) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(), [](uint8_t c) { return std::tolower(c); });
  if (extension == ".pth") extension = ".pt";
  const auto* format = std::ranges::find(kOutputFormats, extension, &OutputFormat::extension);
  if (format == kOutputFormats.end()) {
    refuse(path.string(), ": the name must end in .npy, .npz, .safetensors or .pt");
  }
  return *format;
}

/// What in `outputs` the format cannot hold; empty if they fit.
std::string obstacle(const OutputFormat& format, const std::vector<Output>& outputs) {
  if (format.single && outputs.size() != 1) return counted(outputs.size(), "output");
  std::set<std::string> names;
  for (const auto& [name, value] : outputs) {
    const bool numeric = value.isTensor() || value.isScalar();
    if (numeric ? !format.holds(as_dense(value).scalar_type()) : format.write != nullptr) {
      return name + ", which is " + describe(value);
    }
    if (format.write && !names.insert(name).second) return "two outputs named " + name;
  }
  return "";
}

void check_fits(const OutputFormat& format, const std::vector<Output>& outputs) {
  const std::string problem = obstacle(format, outputs);
  if (problem.empty()) return;
  std::vector<std::string_view> others;
  for (const OutputFormat& other : kOutputFormats) {
    if (obstacle(other, outputs).empty()) others.push_back(other.extension);
  }
  refuse(format.extension, " cannot hold ", problem,
         others.empty() ? "" : "; use " + c10::Join(" or ", others));
}

c10::IValue read_by_format(const Archive& archive, const Key& key, Extent extent) {
  switch (archive.format()) {
    case Format::kNpy: {
      if (key) refuse("holds one array with no name; leave out #", *key);
      FileStream stream(archive.file());
      return read_npy(stream, extent);
    }
    case Format::kNpz:
      return read_npz(archive, key, extent);
    case Format::kSafetensors:
      return read_safetensors(archive.file(), key, extent);
    case Format::kTorchSave:
    case Format::kPickle:
      return extent == Extent::kShapes ? c10::IValue() : read_torch_save(archive, key);
    case Format::kShardIndex:
      refuse("is ", describe(archive.format()), "; give one of those");
    default:
      refuse("is ", describe(archive.format()),
             ", not a .npy, .npz, .safetensors or torch.save file",
             archive.file().path().extension() == ".json" ? "; give JSON with --inputs" : "");
  }
}

}  // namespace

c10::IValue read_tensor_file(const std::filesystem::path& path, const Key& key) {
  return reading(path, [&] { return read_by_format(Archive(path), key, Extent::kData); });
}

c10::IValue read_tensor_shapes(const std::filesystem::path& path, const Key& key) {
  return reading(path, [&] { return read_by_format(Archive(path), key, Extent::kShapes); });
}

void check_tensor_file_name(const std::filesystem::path& path) { output_format(path); }

void write_tensor_file(const std::filesystem::path& path, const c10::IValue& result) {
  const OutputFormat& format = output_format(path);
  AtomicFile file(path);
  reading(path, [&] {
    const std::vector<Output> outputs = flatten(result);
    check_fits(format, outputs);
    if (!format.write) return write_torch_save(result, file.stream());
    NamedTensors tensors;
    for (const auto& [name, value] : outputs) tensors.emplace_back(name, as_dense(value));
    format.write(tensors, file.stream());
  });
  file.commit();
}

}  // namespace hotops::graphs
