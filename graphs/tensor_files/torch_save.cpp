// torch.save files: a pickle and one record per storage, in a zip archive.
#include <ATen/EmptyTensor.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/pickler.h>

#include <algorithm>
#include <map>

#include "graphs/common/values.h"
#include "graphs/tensor_files/formats.h"
#include "graphs/tensor_files/pickle.h"
#include "hotops/outputs.h"

namespace hotops::graphs {
namespace {

std::string shell_quoted(const std::string& text) {
  std::string result = "'";
  for (const char c : text) result += c == '\'' ? "'\\''" : std::string(1, c);
  return result + "'";
}

/// Says why libtorch cannot read `pickle`, with the line of Python that makes a file that it can.
[[noreturn]] void refuse_pickle(const Archive& archive, std::string_view pickle) {
  const auto mentions = [&](std::string_view name) { return pickle.find(name) != pickle.npos; };
  const int protocol = pickle.size() > 1 && pickle[0] == '\x80' ? pickle[1] : 0;
  std::string why = "an OrderedDict, such as a state_dict, or another Python object";
  std::string save = "torch.save(dict(x) if isinstance(x, dict) else x, 'plain.pt')";
  if (archive.format() == Format::kPickle) {
    why = describe(Format::kPickle);
  } else if (protocol != 2) {
    why = "a pickle of any protocol but 2";
  } else if (mentions("_rebuild_tensor_v3")) {
    why = "a uint16, uint32, uint64 or float8 tensor";
    save =
        "import safetensors.torch as s; "
        "s.save_file(dict(x) if isinstance(x, dict) else {'x': x}, 'plain.safetensors')";
  }
  const bool weights_only = protocol == 2 && archive.format() != Format::kPickle;
  refuse("libtorch cannot read ", why, "; convert the file with: python -c \"import sys, torch; ",
         "x = torch.load(sys.argv[1], 'cpu'", weights_only ? "" : ", weights_only=False", "); ",
         save, "\" ", shell_quoted(archive.file().path()));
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
  return torch::jit::Unpickler(read, std::move(resolve_class), std::move(load_object),
                               std::move(read_storage), c10::Device(at::kCPU))
      .parse_ivalue();
}

c10::IValue read_torch_save(const Archive& archive, const Key& key) {
  if (archive.format() == Format::kPickle) refuse_pickle(archive, archive.file().head());
  if (archive.has("byteorder") && archive.text("byteorder") != "little") refuse("is big-endian");
  const std::string pickle = archive.text("data.pkl");
  std::map<const void*, uint64_t> sizes;
  const auto read_storage = [&](const std::string& name) {
    const auto stream = archive.open("data/" + name);
    const auto size = static_cast<int64_t>(stream->remaining());
    const at::Tensor bytes = read_raw(*stream, at::kByte, {size});
    sizes[bytes.const_data_ptr()] = size;
    return bytes.storage().set_data_ptr({});
  };
  c10::IValue value;
  try {
    value = unpickle(pickle, nullptr, nullptr, read_storage);
  } catch (const InputError&) {
    throw;
  } catch (const std::exception&) {
    refuse_pickle(archive, pickle);
  }
  for (const Output& leaf : flatten(value)) {
    if (leaf.value.isTensor()) check_inside_storage(leaf.value.toTensor(), sizes);
  }
  if (!key) return value;
  return read_named(key_texts(value), key, [&](size_t i) { return entries(value)[i].second; });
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
