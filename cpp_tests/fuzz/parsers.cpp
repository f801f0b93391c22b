// Feeds one input to every parser that we wrote. Refusing it is fine; the sanitizers find the rest.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>

#include "graphs/common/json.h"
#include "graphs/common/values.h"
#include "graphs/model/call_spec.h"
#include "graphs/model/script_source.h"
#include "graphs/tensor_files/formats.h"
#include "graphs/tensor_files/pickle_limits.h"

namespace hotops::graphs {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

std::filesystem::path file_holding(std::string_view bytes) {
  static const int descriptor = ::memfd_create("input", 0);
  require(::ftruncate(descriptor, 0) == 0);
  require(::pwrite(descriptor, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return "/proc/self/fd/" + std::to_string(descriptor);
}

at::Tensor touch(const at::Tensor& tensor) {
  std::ostringstream out;
  write_chunks(raw_chunks(tensor), out);
  require(out.view().size() == tensor.nbytes());
  return tensor;
}

void parse_file(std::string_view bytes) {
  const Archive archive(file_holding(bytes));
  FileStream stream(archive.file());
  if (archive.format() == Format::kNpy) touch(read_npy(stream));
  if (archive.format() == Format::kNpz) map_tensors(read_npz(archive, {}), touch);
  if (archive.format() == Format::kSafetensors) {
    map_tensors(read_safetensors(archive.file(), {}), touch);
  }
  archive.verify_checksums();
}

void parse_script(std::string_view code) {
  source::operator_calls(code);
  source::native_classes(code);
  source::methods(source::class_code(code, "Net"));
  source::lists(code, "__parameters__", "weight");
}

void parse_package_source(std::string_view code) {
  if (const auto spec = CallSpec::from_source(code)) spec->signature("forward");
}

void parse_text(std::string_view text) {
  const std::string shown = printable(text);
  require(printable(shown) == shown && shown.find_first_of("\n\x1b") == std::string::npos);
  require(cause(std::runtime_error(std::string(text))).find('\n') == std::string::npos);
  read_json_file(file_holding(text), {1, [](const c10::IValue&) {}});
}

void parse_pickle(std::string_view bytes) { survey_pickle(bytes); }

}  // namespace
}  // namespace hotops::graphs

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace hotops::graphs;
  for (const auto parse :
       {parse_file, parse_script, parse_package_source, parse_text, parse_pickle}) {
    try {
      parse({reinterpret_cast<const char*>(data), size});
    } catch (const InputError&) {
      continue;
    } catch (const c10::Error&) {  // The library's entry points turn these into InputErrors.
      continue;
    }
  }
  return 0;
}
