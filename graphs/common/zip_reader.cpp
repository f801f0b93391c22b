#include <algorithm>
#include <set>
#include <span>
#include <tuple>

#include "graphs/common/zip.h"
#include "graphs/common/zip_source.h"

namespace hotops::graphs {
namespace {

constexpr uint64_t kMaxDeflateRatio = 1032;  // The format cannot do better.
constexpr uint64_t kChunkBytes = 1 << 18;    // Stays in cache from read() to the checksum.

/// libtorch puts the file's own name into each member's, and flags it as UTF-8 even where it is
/// not. libzip refuses such a directory.
void clear_utf8_flags(std::span<char> directory) {
  constexpr size_t kFlagByte = 9;
  const std::string_view bytes(directory.data(), directory.size());
  for (size_t at = 0; (at = bytes.find("PK\1\2", at)) != bytes.npos; ++at) {
    if (at + kFlagByte < bytes.size()) directory[at + kFlagByte] &= ~8;
  }
}

/// An archive's bytes. libzip has no limit on the directory, which ends the file, so this refuses
/// to go further back than that limit until the directory is read.
class FileSource final : public ZipSource {
 public:
  FileSource(const InputFile& file, bool raw_names)
      : ZipSource(file.size(), ZIP_SOURCE_SUPPORTS_SEEKABLE), file_(file), raw_names_(raw_names) {}

  void directory_was_read() { reads_directory_ = false; }

 private:
  int64_t serve(zip_source_cmd_t command, void* data, uint64_t length) override {
    if (command == ZIP_SOURCE_TELL) return static_cast<int64_t>(position_);
    if (command == ZIP_SOURCE_SEEK) {
      const int64_t to =
          zip_source_seek_compute_offset(position_, file_.size(), data, length, nullptr);
      if (to < 0) return -1;
      position_ = to;
      // libzip also looks at the first bytes, to tell why it has failed.
      const uint64_t tail = file_.size() - position_;
      if (reads_directory_ && position_ > 0 && tail > kMaxTextBytes) {
        refuse("the zip directory has ", tail, " bytes; the limit is ", kMaxTextBytes);
      }
    }
    if (command != ZIP_SOURCE_READ) return 0;
    length = std::min(length, file_.size() - position_);
    file_.read(position_, data, length);
    if (reads_directory_ && raw_names_) clear_utf8_flags({static_cast<char*>(data), length});
    position_ += length;
    return static_cast<int64_t>(length);
  }

  const InputFile& file_;
  bool raw_names_;
  uint64_t position_ = 0;
  bool reads_directory_ = true;
};

std::shared_ptr<zip_t> open_archive(const InputFile& file, bool raw_names = false) {
  const auto source = std::make_shared<FileSource>(file, raw_names);
  ZipSource::Handle handle = source->handle();
  zip_error_t error{};
  zip_t* archive = zip_open_from_source(handle.get(), ZIP_RDONLY, &error);
  if (archive == nullptr) {
    source->rethrow();
    if (!raw_names && zip_error_code_zip(&error) == ZIP_ER_INCONS) return open_archive(file, true);
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    refuse("truncated or damaged: the directory at the zip archive's end is unreadable (", reason,
           ")");
  }
  std::ignore = handle.release();  // The archive owns it.
  source->directory_was_read();
  return {archive, [source](zip_t* opened) { zip_discard(opened); }};
}

class MemberStream final : public ByteStream {
 public:
  MemberStream(zip_t* archive, const ZipMember& member)
      : ByteStream(member.size),
        member_(member),
        file_(zip_fopen_index(archive, member.index, 0), zip_fclose) {
    if (!file_) refuse("damaged: '", member.name, "' does not open: ", zip_strerror(archive));
  }

 private:
  void fill(void* destination, uint64_t count) override {
    for (uint64_t done = 0; done < count;) {
      const int64_t got = zip_fread(file_.get(), static_cast<char*>(destination) + done,
                                    std::min(count - done, kChunkBytes));
      if (got <= 0) refuse("damaged: '", member_.name, "' does not unpack to its stated size");
      done += got;
    }
    // libzip compares the checksum when it is asked for more than there is.
    char beyond = 0;
    if (remaining() == 0 && member_.has_checksum && zip_fread(file_.get(), &beyond, 1) != 0) {
      refuse("damaged: the checksum of '", member_.name, "' is wrong");
    }
  }

  ZipMember member_;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_;
};

}  // namespace

ZipReader::ZipReader(const InputFile& file) : archive_(open_archive(file)) {
  std::set<std::string> names;
  uint64_t room = file.size();  // Shared by all members, so that they cannot overlap to any effect.
  for (int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
    zip_stat_t entry{};
    if (zip_stat_index(archive_.get(), i, ZIP_FL_ENC_RAW, &entry) != 0) {
      refuse("damaged: ", zip_strerror(archive_.get()));
    }
    const std::string name = entry.name;
    const bool deflated = entry.comp_method == ZIP_CM_DEFLATE;
    if (entry.encryption_method != ZIP_EM_NONE) refuse("'", name, "' is encrypted");
    if (entry.comp_method != ZIP_CM_STORE && !deflated) {
      refuse("'", name, "' uses zip compression method ", entry.comp_method,
             "; only deflate is read");
    }
    if (entry.comp_size > room ||
        entry.size > entry.comp_size * (deflated ? kMaxDeflateRatio : 1)) {
      refuse("damaged: '", name, "' claims more data than the file can hold");
    }
    room -= entry.comp_size;
    if (!names.insert(name).second) refuse("damaged: '", name, "' appears twice");
    if (!name.ends_with('/')) members_.push_back({name, entry.index, entry.size, entry.crc != 0});
  }
}

std::unique_ptr<ByteStream> ZipReader::open(const ZipMember& member) const {
  return std::make_unique<MemberStream>(archive_.get(), member);
}

}  // namespace hotops::graphs
