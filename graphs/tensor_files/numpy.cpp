// .npy is a magic string, a version, a Python dictionary and raw data. .npz is a zip of those.
#include <algorithm>
#include <charconv>
#include <map>

#include "graphs/common/values.h"
#include "graphs/tensor_files/formats.h"

namespace hotops::graphs {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr uint64_t kMaxNpyHeader = 1 << 20;

const std::map<std::string, c10::ScalarType> kNpyTypes = {
    {"b1", at::kBool},         {"i1", at::kChar},          {"i2", at::kShort},  {"i4", at::kInt},
    {"i8", at::kLong},         {"u1", at::kByte},          {"u2", at::kUInt16}, {"u4", at::kUInt32},
    {"u8", at::kUInt64},       {"f2", at::kHalf},          {"f4", at::kFloat},  {"f8", at::kDouble},
    {"c8", at::kComplexFloat}, {"c16", at::kComplexDouble}};

auto npy_type_of(c10::ScalarType dtype) {
  return std::ranges::find_if(kNpyTypes, [&](const auto& type) { return type.second == dtype; });
}

struct NpyHeader {
  std::string descr;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

/// Parses {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class NpyHeaderParser {
 public:
  explicit NpyHeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    std::vector<std::string> keys;
    expect("{");
    items("}", [&] {
      const std::string& key = keys.emplace_back(quoted());
      expect(":");
      if (key == "descr") {
        if (take("[")) refuse("has a structured dtype; save each field as an array of its own");
        header.descr = quoted();
      } else if (key == "fortran_order") {
        header.fortran_order = take("True");
        if (!header.fortran_order) expect("False");
      } else if (key == "shape") {
        expect("(");
        items(")", [&] { header.shape.push_back(integer()); });
      }
    });
    std::ranges::sort(keys);
    if (keys != std::vector<std::string>{"descr", "fortran_order", "shape"}) {
      refuse("damaged: the header's keys are ", listing(keys));
    }
    return header;
  }

 private:
  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  [[noreturn]] void fail(std::string_view wanted) const {
    refuse("damaged: the header has '", rest_.substr(0, 20), "' where ", wanted, " belongs");
  }
  void expect(std::string_view token) {
    if (!take(token)) fail(token);
  }
  void items(std::string_view closer, const std::function<void()>& item) {
    while (!take(closer)) {
      item();
      if (!take(",")) return expect(closer);
    }
  }
  std::string quoted() {
    const size_t end = take("'") ? rest_.find('\'') : take("\"") ? rest_.find('"') : rest_.npos;
    if (end == rest_.npos) fail("a string");
    std::string text(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return text;
  }
  int64_t integer() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (error != std::errc()) fail("a size");
    rest_.remove_prefix(end - rest_.begin());
    take("L");  // Python 2 wrote 3L.
    return value;
  }

  std::string_view rest_;
};

NpyHeader read_npy_header(ByteStream& stream) {
  const std::string start = stream.text(kNpyMagic.size() + 2, "the header");
  if (!start.starts_with(kNpyMagic)) refuse("is not in the .npy format");
  const int version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  if (version < 1 || version > 3) refuse("has .npy version ", version, "; 1 to 3 are read");
  const uint64_t size = little_endian(stream.text(version == 1 ? 2 : 4, "the header"));
  if (size > kMaxNpyHeader) refuse("the header has ", size, " bytes; the limit is ", kMaxNpyHeader);
  return NpyHeaderParser(stream.text(size, "the header")).parse();
}

[[noreturn]] void refuse_npy_type(const std::string& descr, char kind) {
  const std::map<char, const char*> kinds = {
      {'U', "strings"},   {'S', "byte strings"},
      {'M', "datetimes"}, {'m', "time spans"},
      {'O', "objects"},   {'V', "raw bytes, as NumPy saves bfloat16; use .safetensors for that"}};
  refuse("has the dtype '", descr, "', which no tensor has",
         kinds.contains(kind) ? c10::str(": ", kinds.at(kind)) : "");
}

void swap_bytes(const at::Tensor& tensor, size_t width) {
  auto* bytes = static_cast<char*>(tensor.data_ptr());
  for (size_t i = 0; i < tensor.nbytes(); i += width) std::reverse(bytes + i, bytes + i + width);
}

/// Torch has no long double, so NumPy's is rounded to double.
at::Tensor read_long_doubles(ByteStream& stream, NpyHeader header, bool complex) {
  static_assert(sizeof(long double) == sizeof(c10::complex<double>));
  if (complex) {
    header.shape.insert(header.fortran_order ? header.shape.begin() : header.shape.end(), 2);
  }
  at::Tensor raw = read_raw(stream, at::kComplexDouble, header.shape, header.fortran_order);
  if (header.descr[0] == '>') swap_bytes(raw, sizeof(long double));
  if (complex && header.fortran_order) raw = raw.movedim(0, -1).contiguous();
  const at::Tensor result = raw.new_empty(raw.sizes(), at::kDouble);
  const auto* values = static_cast<const long double*>(raw.const_data_ptr());
  std::copy_n(values, raw.numel(), result.data_ptr<double>());
  return complex ? result.view(at::kComplexDouble).squeeze(-1) : result;
}

at::Tensor read_npy_data(ByteStream& stream, const NpyHeader& header) {
  const std::string code = header.descr.substr(header.descr.find_first_of("<>|=") == 0 ? 1 : 0);
  if (code == "f16" || code == "c32") return read_long_doubles(stream, header, code == "c32");
  if (!kNpyTypes.contains(code)) refuse_npy_type(header.descr, code[0]);
  at::Tensor tensor = read_raw(stream, kNpyTypes.at(code), header.shape, header.fortran_order);
  if (header.descr[0] == '>') swap_bytes(tensor, tensor.itemsize() / (tensor.is_complex() ? 2 : 1));
  return tensor;
}

std::string npy_header(const at::Tensor& tensor) {
  std::string header =
      c10::str("{'descr': '", tensor.itemsize() == 1 ? "|" : "<",
               npy_type_of(tensor.scalar_type())->first, "', 'fortran_order': False, 'shape': (",
               c10::Join(", ", tensor.sizes()), tensor.dim() == 1 ? "," : "", "), }");
  const std::string start = std::string(kNpyMagic) + '\1' + '\0';
  header.append(63 - (start.size() + 2 + header.size()) % 64, ' ') += '\n';  // aligns the data
  return start + little_endian_bytes(header.size(), 2) + header;
}

}  // namespace

at::Tensor read_npy(ByteStream& stream, Extent extent) {
  const NpyHeader header = read_npy_header(stream);
  if (extent == Extent::kShapes) return shape_alone(header.shape);
  at::Tensor tensor = read_npy_data(stream, header);
  if (stream.remaining() > 0) {
    refuse("has ", counted(stream.remaining(), "byte"), " more than its header describes; ",
           "to keep several arrays in one file, use numpy.savez");
  }
  return tensor;
}

c10::IValue read_npz(const Archive& archive, const Key& key, Extent extent) {
  std::vector<std::string> names;
  std::vector<ZipMember> arrays;
  for (const ZipMember& member : archive.zip().members()) {
    // People add notes to an archive, and macOS adds a record of attributes for each file.
    if (!member.name.ends_with(".npy") || member.name.starts_with("__MACOSX/")) continue;
    names.push_back(member.name.substr(0, member.name.rfind(".npy")));
    arrays.push_back(member);
  }
  return read_named(names, key,
                    [&](size_t i) { return read_npy(*archive.zip().open(arrays[i]), extent); });
}

bool npy_holds(c10::ScalarType dtype) { return npy_type_of(dtype) != kNpyTypes.end(); }

void write_npy(const at::Tensor& tensor, std::ostream& out) {
  write_chunks(raw_chunks(tensor, npy_header(tensor)), out);
}

void write_npz(const NamedTensors& tensors, std::ostream& out) {
  std::vector<NewZipMember> members;
  for (const auto& [name, tensor] : tensors) {
    // A member's name is a path to whoever unpacks the archive.
    if (name != printable(name) || name.find("/../") != name.npos || name.find('\\') != name.npos) {
      refuse("'", name, "' is not safe as a name in a zip archive; use .safetensors or .pt");
    }
    const std::string header = npy_header(tensor);
    members.push_back({name + ".npy", header.size() + tensor.nbytes(), raw_chunks(tensor, header)});
  }
  write_zip(members, out);
}

}  // namespace hotops::graphs
