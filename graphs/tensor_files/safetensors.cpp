// .safetensors is a 64-bit length, a JSON header of that length, and the tensors back to back.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "graphs/common/json.h"
#include "graphs/common/values.h"
#include "graphs/tensor_files/formats.h"

namespace hotops::graphs {
namespace {

/// Torch counts these in pairs along the last dimension; the header counts them one by one.
constexpr c10::ScalarType kFloat4Pair = c10::ScalarType::Float4_e2m1fn_x2;

const std::map<std::string, c10::ScalarType> kSafetensorsTypes = {
    {"BOOL", at::kBool},
    {"U8", at::kByte},
    {"U16", at::kUInt16},
    {"U32", at::kUInt32},
    {"U64", at::kUInt64},
    {"I8", at::kChar},
    {"I16", at::kShort},
    {"I32", at::kInt},
    {"I64", at::kLong},
    {"F4", kFloat4Pair},
    {"F8_E4M3", at::kFloat8_e4m3fn},
    {"F8_E4M3FNUZ", at::kFloat8_e4m3fnuz},
    {"F8_E5M2", at::kFloat8_e5m2},
    {"F8_E5M2FNUZ", at::kFloat8_e5m2fnuz},
    {"F8_E8M0", at::kFloat8_e8m0fnu},
    {"F16", at::kHalf},
    {"BF16", at::kBFloat16},
    {"F32", at::kFloat},
    {"F64", at::kDouble},
    {"C64", at::kComplexFloat}};

auto safetensors_type_of(c10::ScalarType dtype) {
  return std::ranges::find_if(kSafetensorsTypes, [&](const auto& t) { return t.second == dtype; });
}

struct SafetensorsEntry {
  c10::ScalarType dtype;
  std::vector<int64_t> shape;
  uint64_t begin, end;
};

std::vector<int64_t> counts_in(const c10::IValue& entry, const std::string& key) {
  const c10::IValue list = member(entry, key);
  const auto is_count = [](const c10::IValue& item) { return item.isInt() && item.toInt() >= 0; };
  if (!list.isList() || !std::ranges::all_of(list.toListRef(), is_count)) {
    refuse("damaged: its ", key, " is not a list of counts");
  }
  std::vector<int64_t> counts;
  for (const c10::IValue& item : list.toListRef()) counts.push_back(item.toInt());
  return counts;
}

SafetensorsEntry parse_entry(const c10::IValue& json) {
  const c10::IValue type = member(json, "dtype");
  if (!type.isString()) refuse("damaged: it has no dtype");
  const auto found = kSafetensorsTypes.find(type.toStringRef());
  if (found == kSafetensorsTypes.end()) {
    refuse("has the dtype '", type.toStringRef(), "', which no tensor has");
  }
  const c10::ScalarType dtype = found->second;
  std::vector<int64_t> shape = counts_in(json, "shape");
  if (dtype == kFloat4Pair) {
    if (shape.empty() || shape.back() % 2 != 0) refuse("F4 needs an even last dimension");
    shape.back() /= 2;
  }
  const std::vector<int64_t> offsets = counts_in(json, "data_offsets");
  const uint64_t bytes = array_bytes(shape, c10::elementSize(dtype));
  if (offsets.size() != 2 || offsets[0] + bytes != static_cast<uint64_t>(offsets[1])) {
    refuse("damaged: ", describe(dtype, shape), " takes ", counted(bytes, "byte"),
           ", but its data_offsets are ", c10::IntArrayRef(offsets));
  }
  return {dtype, shape, static_cast<uint64_t>(offsets[0]), static_cast<uint64_t>(offsets[1])};
}

/// The tensors must cover the data exactly, so together they cannot take more memory than it.
void check_coverage(std::vector<SafetensorsEntry> entries, const ByteStream& data) {
  std::ranges::sort(entries, {}, [](const auto& e) { return std::pair(e.begin, e.end); });
  uint64_t covered = 0;
  for (const SafetensorsEntry& entry : entries) {
    if (entry.begin != covered) refuse("damaged: tensors overlap or leave a gap at byte ", covered);
    covered = entry.end;
  }
  data.require(covered, "the data");
  if (data.remaining() > covered) {
    refuse("has ", counted(data.remaining() - covered, "byte"), " more than its header describes");
  }
}

}  // namespace

c10::IValue read_safetensors(const InputFile& file, const Key& key, Extent extent) {
  FileStream stream(file);
  const uint64_t header_size = little_endian(stream.text(8, "the header"));
  // A header's longest array is a shape.
  const c10::IValue header = parse_json(stream.text(header_size, "the header"), kMaxDimensions);
  if (!header.isGenericDict()) refuse("damaged: the header is not a JSON object");
  std::vector<std::string> names = key_texts(header);
  std::erase(names, "__metadata__");
  std::vector<SafetensorsEntry> entries;
  entries.reserve(names.size());
  for (const std::string& name : names) {
    entries.push_back(reading("'" + name + "'", [&] { return parse_entry(member(header, name)); }));
  }
  check_coverage(entries, stream);
  return read_named(names, key, [&](size_t i) {
    if (extent == Extent::kShapes) return shape_alone(entries[i].shape);
    FileStream data(file, 8 + header_size + entries[i].begin);
    return read_raw(data, entries[i].dtype, entries[i].shape);
  });
}

bool safetensors_holds(c10::ScalarType dtype) {
  return safetensors_type_of(dtype) != kSafetensorsTypes.end();
}

void write_safetensors(const NamedTensors& tensors, std::ostream& out) {
  // Widest elements first, so that a reader that maps the file finds each tensor aligned.
  NamedTensors sorted = tensors;
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const auto& t) { return t.second.itemsize(); });
  auto header = nlohmann::json::object();
  uint64_t offset = 0;
  for (const auto& [name, tensor] : sorted) {
    std::vector<int64_t> shape = tensor.sizes().vec();
    if (tensor.scalar_type() == kFloat4Pair) shape.at(shape.size() - 1) *= 2;
    header[name] = {{"dtype", safetensors_type_of(tensor.scalar_type())->first},
                    {"shape", shape},
                    {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
  }
  std::string text = header.dump();
  text.append(-text.size() % 8, ' ');
  out << little_endian_bytes(text.size(), 8) << text;
  for (const auto& named : sorted) write_chunks(raw_chunks(named.second), out);
}

}  // namespace hotops::graphs
