// torch.save files: a pickle and one record per storage, in a zip archive.
#include <ATen/EmptyTensor.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/pickler.h>
#include <torch/csrc/jit/serialization/storage_context.h>

#include <algorithm>
#include <map>

#include "graphs/common/values.h"
#include "graphs/tensor_files/formats.h"
#include "graphs/tensor_files/pickle.h"
#include "graphs/tensor_files/pickle_limits.h"

namespace hotops::graphs {
namespace {

/// How much larger than its data a file's tensors may be, through `expand` or by sharing that data.
constexpr uint64_t kMaxExpansionBytes = uint64_t{4} << 30;

std::string shell_quoted(const std::string& text) {
  std::string result = "'";
  for (const char c : text) result += c == '\'' ? "'\\''" : std::string(1, c);
  return result + "'";
}

/// Python for a function `f` that leaves in a value only what libtorch can unpickle.
constexpr std::string_view kMakePlain =
    "small = lambda x: type(x) is int and abs(x) < 2**31; "
    "f = lambda x: {k if small(k) else str(k): f(v) for k, v in x.items()} if isinstance(x, dict) "
    "else (list if isinstance(x, list) else tuple)(map(f, x)) if isinstance(x, (list, tuple)) "
    "else x.detach().to_dense() if torch.is_tensor(x) "
    "else x if small(x) or type(x) in (bool, float, str, type(None)) "
    "else torch.tensor(x) if type(x) is int and abs(x) < 2**63 or str(getattr(x, 'dtype', ''))[:3] "
    "in ('boo', 'int', 'uin', 'flo', 'com') else str(x); "
    "torch.save(f(x), 'plain.pt')";

/// The same for a function that gathers all tensors, under their dotted names.
constexpr std::string_view kMakeSafetensors =
    "import safetensors.torch as s; "
    "f = lambda x, at: {k: t for n, v in (x.items() if isinstance(x, dict) else enumerate(x)) "
    "for k, t in f(v, [*at, str(n)]).items()} if isinstance(x, (dict, list, tuple)) "
    "else {'.'.join(at) or 'x': x.detach().to_dense().contiguous().clone()} if torch.is_tensor(x) "
    "else {}; "
    "s.save_file(f(x, []), 'plain.safetensors')";

/// Whether torch.load takes this class or function with weights_only=True.
bool loads_safely(const std::string& global) {
  const std::string module = global.substr(0, global.rfind('.'));
  return module == "torch" || module == "torch._utils" || module == "torch.serialization" ||
         global == "torch.storage.UntypedStorage" || global == "collections.OrderedDict";
}

/// Says why libtorch cannot read `pickle`, with the line of Python that makes a file that it can.
[[noreturn]] void refuse_pickle(const Archive& archive, std::string_view pickle,
                                const PickleSurvey& survey) {
  const bool new_dtype = pickle.find("_rebuild_tensor_v3") != pickle.npos;
  const std::string why =
      archive.format() == Format::kPickle ? describe(Format::kPickle)
      : !pickle.starts_with("\x80\2")     ? "a pickle of any protocol but 2"
      : new_dtype                         ? "a uint16, uint32, uint64 or float8 tensor"
                  : "an OrderedDict (such as a state_dict), an integer of more than 32 bits, or "
                    "another Python object";
  const bool weights_only = survey.understood && std::ranges::all_of(survey.globals, loads_safely);
  refuse("libtorch cannot read ", why, weights_only ? "; " : "; if you trust it, ",
         "convert the file with: python -c \"import sys, torch; x = torch.load(sys.argv[1], 'cpu'",
         weights_only ? "" : ", weights_only=False", "); ",
         new_dtype ? kMakeSafetensors : kMakePlain, "\" ", shell_quoted(archive.file().path()));
}

/// The unpickler believes the sizes and strides that the pickle states.
void check_inside_storage(const at::Tensor& tensor, const std::map<const void*, uint64_t>& sizes) {
  if (tensor.layout() != at::kStrided) refuse("holds a sparse tensor; save it with .to_dense()");
  array_bytes(tensor.sizes(), tensor.itemsize());
  if (tensor.numel() == 0) return;
  const auto found = sizes.find(tensor.storage().data());
  if (found == sizes.end() || tensor.storage_offset() < 0 ||
      std::ranges::any_of(tensor.strides(), [](int64_t stride) { return stride < 0; }) ||
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                       tensor.storage_offset()) > found->second) {
    refuse("damaged: ", describe(tensor), " claims more data than the file holds");
  }
}

void check_expansion(const std::vector<at::Tensor>& tensors, uint64_t stored_bytes) {
  uint64_t room = stored_bytes + kMaxExpansionBytes;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.nbytes() > room) {
      refuse("with ", describe(tensor), ", its tensors expand past the limit of ",
             byte_size(kMaxExpansionBytes), " more than the file's data");
    }
    room -= tensor.nbytes();
  }
}

/// The pickler saves a view's whole storage.
at::Tensor compact(const at::Tensor& tensor) {
  const at::Tensor host = as_dense(tensor).cpu();
  return host.storage().nbytes() == host.nbytes() ? host : host.clone();
}

}  // namespace

c10::IValue unpickle(std::string_view bytes, torch::jit::TypeResolver resolve_class,
                     torch::jit::ObjLoader load_object,
                     std::function<at::DataPtr(const std::string&)> read_storage) {
  const auto read = [&](char* destination, size_t count) {
    count = bytes.copy(destination, count);
    bytes.remove_prefix(count);
    return count;
  };
  // Without this, a storage would be read anew for each of its views.
  auto storages = std::make_shared<torch::jit::DeserializationStorageContext>();
  return torch::jit::Unpickler(read, std::move(resolve_class), std::move(load_object),
                               std::move(read_storage), c10::Device(at::kCPU),
                               /*use_storage_device=*/false,
                               torch::jit::Unpickler::defaultTypeParser, std::move(storages))
      .parse_ivalue();
}

c10::IValue read_torch_save(const Archive& archive, const Key& key) {
  if (archive.format() == Format::kPickle) refuse_pickle(archive, archive.file().head(), {});
  if (archive.has("byteorder") && archive.text("byteorder") != "little") refuse("is big-endian");
  const std::string pickle = archive.text("data.pkl");
  const PickleSurvey survey = survey_pickle(pickle);
  if (!survey.understood) refuse_pickle(archive, pickle, survey);
  std::map<const void*, uint64_t> sizes;
  uint64_t stored_bytes = 0;
  const auto read_storage = [&](const std::string& name) {
    const auto stream = archive.open("data/" + name);
    const auto size = static_cast<int64_t>(stream->remaining());
    const at::Tensor bytes = read_raw(*stream, at::kByte, {size});
    sizes[bytes.const_data_ptr()] = size;
    stored_bytes += size;
    return bytes.storage().set_data_ptr({});
  };
  c10::IValue value;
  try {
    value = unpickle(pickle, nullptr, nullptr, read_storage);
  } catch (const InputError&) {
    throw;
  } catch (const std::exception&) {
    refuse_pickle(archive, pickle, survey);
  }
  if (key) {
    value = read_named(key_texts(value), key, [&](size_t i) { return entries(value)[i].second; });
  }
  const std::vector<at::Tensor> tensors = tensors_in(value);
  for (const at::Tensor& tensor : tensors) check_inside_storage(tensor, sizes);
  check_expansion(tensors, stored_bytes);
  return value;
}

bool torch_save_holds(c10::ScalarType dtype) {
  // Later dtypes have no storage class in Python, which is all that libtorch's pickler can name.
  return dtype <= at::kBFloat16 && dtype != at::kComplexHalf;
}

void write_torch_save(const c10::IValue& value, std::ostream& out) {
  std::string pickle;
  torch::jit::Pickler pickler([&](const char* bytes, size_t size) { pickle.append(bytes, size); },
                              nullptr, nullptr, nullptr, nullptr, /*tag_aggregates=*/false);
  // torch.load refuses typed lists and dictionaries when it has weights_only=True.
  const c10::IValue content = map_tensors(value, compact);
  pickler.protocol();
  pickler.pushIValue(content);
  pickler.stop();

  caffe2::serialize::PyTorchStreamWriter writer([&](const void* bytes, size_t size) {
    out << std::string_view(static_cast<const char*>(bytes), size);
    return size;
  });
  writer.writeRecord("data.pkl", pickle.data(), pickle.size());
  for (size_t i = 0; i < pickler.tensorData().size(); ++i) {
    const c10::Storage& storage = pickler.tensorData()[i].storage();
    writer.writeRecord("data/" + std::to_string(i), storage.data(), storage.nbytes());
  }
  writer.writeEndOfFile();
}

}  // namespace hotops::graphs
