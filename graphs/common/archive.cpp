#include "graphs/common/archive.h"

#include <algorithm>

namespace hotops::graphs {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";

bool starts_json_object(std::string_view text) {
  const size_t first = text.find_first_not_of(kJsonSpace);
  return first != text.npos && text[first] == '{';
}

/// The format has no magic number: it starts with a 64-bit length, and then JSON.
bool starts_safetensors(std::string_view head) {
  return head.size() > 8 && head[6] == '\0' && head[7] == '\0' &&
         (starts_json_object(head.substr(8)) || head.find_first_not_of(kJsonSpace, 8) == head.npos);
}

/// With a member or, if it has none, with either kind of end record.
bool starts_zip(std::string_view head) {
  return head.starts_with("PK\3\4") || head.starts_with("PK\5\6") || head.starts_with("PK\6\6");
}

bool is_npy_member(const ZipMember& member) { return member.name.ends_with(".npy"); }

}  // namespace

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
    case Format::kFlatbuffer:
      return "a TorchScript model in a flatbuffer";
    case Format::kShardIndex:
      return "the index of a sharded checkpoint (the tensors are in the files that it lists)";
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
  } else if (starts_safetensors(head)) {
    format_ = Format::kSafetensors;
  } else if (head.size() > 8 && head.substr(4, 4) == "PTMF") {
    format_ = Format::kFlatbuffer;
  } else if (starts_zip(head)) {
    for (const ZipMember& member : zip_.emplace(file_).members()) {
      records_.emplace(member.name.substr(member.name.find('/') + 1), &member);
    }
    format_ = zip_format();
  } else if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    format_ = Format::kPickle;
  } else if (head.starts_with("version https://git-lfs")) {
    format_ = Format::kLfsPointer;
  } else if (starts_json_object(head) && head.find("\"weight_map\"") != head.npos) {
    format_ = Format::kShardIndex;
  }
}

Format Archive::zip_format() const {
  if (std::ranges::all_of(zip().members(), is_npy_member)) return Format::kNpz;
  if (!records("data/aotinductor/").empty()) return Format::kPackage;
  if (has("archive_format") || has("serialized_exported_program.json")) {
    return Format::kExportedProgram;
  }
  if (has("constants.pkl") || has("model.json")) return Format::kTorchScript;
  if (has("data.pkl")) return Format::kTorchSave;
  return std::ranges::any_of(zip().members(), is_npy_member) ? Format::kNpz : Format::kOther;
}

std::vector<std::string> Archive::records(std::string_view prefix) const {
  std::vector<std::string> names;
  for (const auto& [name, member] : records_) {
    if (name.starts_with(prefix)) names.push_back(name);
  }
  return names;
}

std::unique_ptr<ByteStream> Archive::open(const std::string& record) const {
  if (!has(record)) refuse("damaged: the archive has no '", record, "'");
  return zip().open(*records_.at(record));
}

std::string Archive::text(const std::string& record) const {
  const auto stream = open(record);
  return stream->text(stream->remaining(), "'" + record + "'");
}

void Archive::verify_checksums() const {
  if (!zip_) return;
  std::vector<char> buffer(1 << 18);
  for (const ZipMember& member : zip_->members()) {
    for (const auto stream = zip_->open(member); stream->remaining() > 0;) {
      stream->read(buffer.data(), std::min<uint64_t>(stream->remaining(), buffer.size()));
    }
  }
}

}  // namespace hotops::graphs
