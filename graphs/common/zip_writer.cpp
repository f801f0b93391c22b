#include <cstdio>
#include <deque>
#include <tuple>

#include "graphs/common/zip.h"
#include "graphs/common/zip_source.h"

namespace hotops::graphs {
namespace {

constexpr uint16_t kFirstDosDate = 0x21;  // 1980-01-01, so that equal content gives equal files

class ContentSource final : public ZipSource {
 public:
  explicit ContentSource(const NewZipMember& member)
      : ZipSource(member.size, ZIP_SOURCE_SUPPORTS_READABLE), content_(member.content) {}

 private:
  int64_t serve(zip_source_cmd_t command, void* data, uint64_t length) override {
    if (command != ZIP_SOURCE_READ) return 0;
    if (chunk_.empty()) chunk_ = content_();
    length = chunk_.copy(static_cast<char*>(data), length);
    chunk_.remove_prefix(length);
    return static_cast<int64_t>(length);
  }

  const Chunks& content_;
  std::string_view chunk_;
};

/// An empty archive, whose new content goes to a stream.
class StreamSource final : public ZipSource {
 public:
  explicit StreamSource(std::ostream& out)
      : ZipSource(0, ZIP_SOURCE_SUPPORTS_WRITABLE), out_(out) {}

 private:
  int64_t serve(zip_source_cmd_t command, void* data, uint64_t length) override {
    if (command == ZIP_SOURCE_TELL_WRITE) return out_.tellp();
    if (command == ZIP_SOURCE_SEEK_WRITE) {
      const auto& seek = *static_cast<const zip_source_args_seek_t*>(data);
      out_.seekp(seek.offset, seek.whence == SEEK_SET   ? std::ios::beg
                              : seek.whence == SEEK_CUR ? std::ios::cur
                                                        : std::ios::end);
    }
    // libzip would rather have no file than one without members, which is just an end record.
    if (command == ZIP_SOURCE_REMOVE) out_ << "PK\5\6" << std::string(18, '\0');
    if (command != ZIP_SOURCE_WRITE) return 0;
    out_ << std::string_view(static_cast<const char*>(data), length);
    return static_cast<int64_t>(length);
  }

  std::ostream& out_;
};

}  // namespace

void write_zip(const std::vector<NewZipMember>& members, std::ostream& out) {
  StreamSource destination(out);
  std::deque<ContentSource> contents;
  ZipSource::Handle handle = destination.handle();
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open_from_source(handle.get(), ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  if (!archive) throw std::bad_alloc();
  std::ignore = handle.release();  // libzip owns a source once it has accepted it.

  for (const NewZipMember& member : members) {
    if (member.name.size() > ZIP_UINT16_MAX) {
      refuse("a name of ", member.name.size(), " bytes is too long for a zip file");
    }
    handle = contents.emplace_back(member).handle();
    const int64_t index =
        zip_file_add(archive.get(), member.name.c_str(), handle.get(), ZIP_FL_ENC_UTF_8);
    if (index < 0) refuse("'", member.name, "': ", zip_strerror(archive.get()));
    std::ignore = handle.release();
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
    zip_file_set_dostime(archive.get(), index, 0, kFirstDosDate, 0);
  }
  if (zip_close(archive.get()) != 0) {
    for (const ContentSource& content : contents) content.rethrow();
    refuse("cannot write: ", zip_strerror(archive.get()));
  }
  std::ignore = archive.release();  // Closing has freed it.
}

}  // namespace hotops::graphs
