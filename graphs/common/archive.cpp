#include "graphs/common/archive.h"

#include <algorithm>

namespace hotops::graphs {

std::string describe(Format format) {
  switch (format) {
    case Format::kNpy:
      return "a NumPy .npy file";
    case Format::kNpz:
      return "a NumPy .npz file";
    case Format::kSafetensors:
      return "a safetensors file";
    case Format::kTorchSave:
      return "a torch.save file (a state_dict, checkpoint or tensors)";
    case Format::kPickle:
      return "a pickle, or a torch.save file in the format from before PyTorch 1.6";
    case Format::kTorchScript:
      return "a TorchScript model";
    case Format::kPackage:
      return "an AOTInductor package";
    case Format::kExportedProgram:
      return "a torch.export program that is not compiled";
    case Format::kLfsPointer:
      return "a Git LFS pointer (fetch the content with 'git lfs pull')";
    case Format::kOther:
      break;
  }
  return "in an unknown format";
}

Archive::Archive(const std::filesystem::path& path) : file_(path) {
  const std::string head = file_.head();
  if (head.starts_with("\x93NUMPY")) {
    format_ = Format::kNpy;
  } else if (head.size() > 8 && head[8] == '{' && head[7] == '\0' && head[6] == '\0') {
    format_ = Format::kSafetensors;  // It has no magic number: a 64-bit length, then JSON.
  } else if (starts_like_zip(head)) {
    members_ = list_zip(file_);
    for (size_t i = 0; i < members_.size(); ++i) {
      records_.emplace(members_[i].name.substr(members_[i].name.find('/') + 1), i);
    }
    format_ = zip_format();
  } else if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    format_ = Format::kPickle;
  } else if (head.starts_with("version https://git-lfs")) {
    format_ = Format::kLfsPointer;
  }
}

Format Archive::zip_format() const {
  if (std::ranges::all_of(members_, [](const auto& m) { return m.name.ends_with(".npy"); })) {
    return Format::kNpz;
  }
  if (!records("data/aotinductor/").empty()) return Format::kPackage;
  if (has("archive_format") || has("serialized_exported_program.json")) {
    return Format::kExportedProgram;
  }
  if (has("constants.pkl") || has("model.json")) return Format::kTorchScript;
  return has("data.pkl") ? Format::kTorchSave : Format::kOther;
}

std::vector<std::string> Archive::records(std::string_view prefix) const {
  std::vector<std::string> names;
  for (const auto& [name, index] : records_) {
    if (name.starts_with(prefix)) names.push_back(name);
  }
  return names;
}

std::unique_ptr<ByteStream> Archive::open(const std::string& record) const {
  if (!has(record)) refuse("damaged: the archive has no '", record, "'");
  return open_member(file_, members_[records_.at(record)]);
}

std::string Archive::text(const std::string& record) const {
  const auto stream = open(record);
  return stream->text(stream->remaining(), "'" + record + "'");
}

void Archive::verify_checksums() const {
  std::vector<char> buffer(1 << 18);
  for (const ZipMember& member : members_) {
    for (const auto stream = open_member(file_, member); stream->remaining() > 0;) {
      stream->read(buffer.data(), std::min<uint64_t>(stream->remaining(), buffer.size()));
    }
  }
}

}  // namespace hotops::graphs
