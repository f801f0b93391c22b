#include <zlib.h>

#include <algorithm>
#include <set>

#include "graphs/common/zip.h"

namespace hotops::graphs {
namespace {

constexpr uint64_t kMaxDeflateRatio = 1032;  // The format cannot do better.
constexpr uint64_t kChunkBytes = 1 << 18;    // Stays in cache from read() to the checksum.

uint64_t field(std::string_view record, size_t offset, size_t width) {
  if (offset + width > record.size()) refuse("damaged: a zip record is cut short");
  return little_endian(record.substr(offset, width));
}

std::string read_record(ByteStream& stream, std::string_view signature, uint64_t size) {
  std::string record = stream.text(size, "a zip record");
  if (!record.starts_with(signature)) refuse("damaged: a zip record is not where it should be");
  return record;
}

struct Directory {
  uint64_t count, size, offset;
};

Directory find_directory(const InputFile& file) {
  constexpr uint64_t kEndSize = 22, kLocatorSize = 20, kLongestComment = 0xffff;
  const uint64_t length = std::min(file.size(), kLocatorSize + kEndSize + kLongestComment);
  const std::string tail = ByteStream(file, file.size() - length).text(length, "the zip's end");
  const size_t end =
      length < kEndSize ? std::string::npos : tail.rfind(zip_signature::kEnd, length - kEndSize);
  if (end == std::string::npos) refuse("truncated: the zip archive has no directory at its end");
  if (end < kLocatorSize || tail.substr(end - kLocatorSize, 4) != zip_signature::kEnd64Locator) {
    return {field(tail, end + 10, 2), field(tail, end + 12, 4), field(tail, end + 16, 4)};
  }
  ByteStream stream(file, field(tail, end - kLocatorSize + 8, 8));
  const std::string record = read_record(stream, zip_signature::kEnd64, 56);
  return {field(record, 32, 8), field(record, 40, 8), field(record, 48, 8)};
}

void apply_zip64_fields(std::string_view extra, ZipMember& member) {
  while (extra.size() >= 4) {
    const std::string_view body = extra.substr(4, field(extra, 2, 2));
    if (field(extra, 0, 2) == 1) {
      size_t next = 0;
      for (uint64_t* value : {&member.size, &member.packed_size, &member.offset}) {
        if (*value == kSeeZip64) *value = field(body, 8 * next++, 8);
      }
    }
    extra.remove_prefix(4 + body.size());
  }
}

ZipMember read_entry(ByteStream& stream) {
  const std::string entry = read_record(stream, zip_signature::kDirectoryEntry, 46);
  const uint64_t method = field(entry, 10, 2);
  ZipMember member{.name = stream.text(field(entry, 28, 2), "a zip record"),
                   .offset = field(entry, 42, 4),
                   .size = field(entry, 24, 4),
                   .packed_size = field(entry, 20, 4),
                   .checksum = static_cast<uint32_t>(field(entry, 16, 4)),
                   .deflated = method == Z_DEFLATED};
  apply_zip64_fields(stream.text(field(entry, 30, 2), "a zip record"), member);
  stream.text(field(entry, 32, 2), "a zip comment");
  if (field(entry, 8, 2) & 1) refuse("'", member.name, "' is encrypted");
  if (method != 0 && !member.deflated) {
    refuse("'", member.name, "' uses zip compression method ", method, "; only deflate is read");
  }
  return member;
}

class MemberStream final : public ByteStream {
 public:
  MemberStream(const InputFile& file, const ZipMember& member)
      : ByteStream(file, member.offset), member_(member), packed_left_(member.packed_size) {
    ByteStream header(file, member.offset);
    const std::string record = read_record(header, zip_signature::kMember, 30);
    const uint64_t skipped = field(record, 26, 2) + field(record, 28, 2);
    header.require(skipped + member.packed_size, "'" + member.name + "'");
    offset_ += record.size() + skipped;
    remaining_ = member.size;
    if (member.deflated && inflateInit2(&inflater_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  MemberStream(const MemberStream&) = delete;
  MemberStream& operator=(const MemberStream&) = delete;
  ~MemberStream() override { inflateEnd(&inflater_); }

 private:
  void fill(void* destination, uint64_t count) override {
    for (uint64_t done = 0; done < count; done += kChunkBytes) {
      auto* chunk = static_cast<Bytef*>(destination) + done;
      const auto size = static_cast<uInt>(std::min(count - done, kChunkBytes));
      member_.deflated ? inflate_into(chunk, size) : ByteStream::fill(chunk, size);
      checksum_ = crc32(checksum_, chunk, size);
    }
    // torch.save can be told to write zeros for checksums.
    if (remaining_ == 0 && member_.checksum != 0 && checksum_ != member_.checksum) {
      refuse("damaged: the checksum of '", member_.name, "' is wrong");
    }
  }

  void inflate_into(Bytef* chunk, uInt size) {
    inflater_.next_out = chunk;
    inflater_.avail_out = size;
    while (inflater_.avail_out > 0) {
      if (inflater_.avail_in == 0) {
        packed_.resize(std::min(packed_left_, kChunkBytes));
        ByteStream::fill(packed_.data(), packed_.size());
        packed_left_ -= packed_.size();
        inflater_.next_in = packed_.data();
        inflater_.avail_in = packed_.size();
      }
      if (inflate(&inflater_, Z_NO_FLUSH) != Z_OK && inflater_.avail_out > 0) {
        refuse("damaged: '", member_.name, "' does not inflate to its stated size");
      }
    }
  }

  ZipMember member_;
  uint64_t packed_left_;
  uLong checksum_ = 0;
  z_stream inflater_{};
  std::vector<Bytef> packed_;
};

}  // namespace

bool starts_like_zip(std::string_view head) {
  return head.starts_with(zip_signature::kMember) || head.starts_with(zip_signature::kEnd) ||
         head.starts_with(zip_signature::kEnd64);
}

std::vector<ZipMember> list_zip(const InputFile& file) {
  const Directory directory = find_directory(file);
  ByteStream stream(file, directory.offset);
  stream.require(directory.size, "the zip directory");
  if (stream.remaining() > kMaxTextBytes) {
    refuse("the zip directory has ", stream.remaining(), " bytes; the limit is ", kMaxTextBytes);
  }
  std::vector<ZipMember> members;
  std::set<std::string> names;
  uint64_t room = file.size();  // Shared by all members, so that they cannot overlap to any effect.
  for (uint64_t i = 0; i < directory.count; ++i) {
    ZipMember member = read_entry(stream);
    const uint64_t most = member.packed_size * (member.deflated ? kMaxDeflateRatio : 1);
    if (member.packed_size > room || member.size > most) {
      refuse("damaged: '", member.name, "' claims more data than the file can hold");
    }
    room -= member.packed_size;
    if (!names.insert(member.name).second) refuse("damaged: '", member.name, "' appears twice");
    if (!member.name.ends_with('/')) members.push_back(std::move(member));
  }
  return members;
}

std::unique_ptr<ByteStream> open_member(const InputFile& file, const ZipMember& member) {
  return std::make_unique<MemberStream>(file, member);
}

}  // namespace hotops::graphs
