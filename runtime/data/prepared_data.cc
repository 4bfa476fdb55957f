// The file is a Header, the two texts, the tokens, each sequence's start and the end of the last,
// and the hash of all that.
#include "runtime/data/prepared_data.h"

#include <algorithm>
#include <span>

#include "runtime/data/content_hash.h"

namespace lockstep {
namespace {

struct Header {
  int64_t sequences;
  int64_t tokens;
  uint64_t fingerprint;
  int64_t has_text;
  int64_t is_dated;
  int64_t summary_bytes;
  int64_t example_bytes;
};

constexpr int64_t kHeaderBytes = sizeof(Header);
constexpr int64_t kTokenBytes = sizeof(int32_t);
constexpr int64_t kStartBytes = sizeof(int64_t);
constexpr int64_t kBlock = 1 << 16;

class FileSequences final : public Sequences {
 public:
  FileSequences(InputFile file, const Header& header)
      : file_(std::move(file)),
        header_(header),
        tokens_offset_(kHeaderBytes + header.summary_bytes + header.example_bytes) {}

  int64_t size() const override { return header_.sequences; }
  int64_t token_count() const override { return header_.tokens; }

  absl::StatusOr<int64_t> start(int64_t sequence) const override {
    int64_t first = 0;
    RETURN_IF_ERROR(
        file_.read_at(tokens_offset_ + header_.tokens * kTokenBytes + sequence * kStartBytes,
                      &first, kStartBytes));
    return first;
  }

  absl::Status read(int64_t first, std::span<int32_t> tokens) const override {
    return file_.read_at(tokens_offset_ + first * kTokenBytes, tokens.data(),
                         std::ssize(tokens) * kTokenBytes);
  }

 private:
  InputFile file_;
  Header header_;
  int64_t tokens_offset_;
};

class HashedWriter {
 public:
  explicit HashedWriter(PendingFile& file) : file_(file) {}

  template <typename Item>
  absl::Status add(std::span<Item> items) {
    const std::string_view bytes(reinterpret_cast<const char*>(items.data()), items.size_bytes());
    hash_.add(bytes);
    return file_.write_at(std::exchange(offset_, offset_ + std::ssize(bytes)), bytes.data(),
                          std::ssize(bytes));
  }

  absl::Status commit() {
    RETURN_IF_ERROR(file_.write_at(offset_, hash_.digits().data(), ContentHash::kDigits));
    return file_.commit();
  }

 private:
  PendingFile& file_;
  ContentHash hash_;
  int64_t offset_ = 0;
};

absl::Status write_sequences(const Sequences& sequences, HashedWriter& writer) {
  for (int64_t first = 0; first < sequences.token_count(); first += kBlock) {
    std::vector<int32_t> tokens(std::min(kBlock, sequences.token_count() - first));
    RETURN_IF_ERROR(sequences.read(first, tokens));
    RETURN_IF_ERROR(writer.add(std::span(tokens)));
  }
  for (int64_t next = 0; next <= sequences.size();) {
    std::vector<int64_t> starts(std::min(kBlock, sequences.size() + 1 - next));
    for (int64_t& start : starts) {
      ASSIGN_OR_RETURN(start, sequences.start(next++));
    }
    RETURN_IF_ERROR(writer.add(std::span(starts)));
  }
  return absl::OkStatus();
}

absl::Status check_hash(const InputFile& file) {
  const int64_t hashed = file.size() - ContentHash::kDigits;
  std::string stored(ContentHash::kDigits, ' ');
  ContentHash hash;
  if (hashed >= kHeaderBytes) {
    RETURN_IF_ERROR(file.read_at(hashed, stored.data(), ContentHash::kDigits));
    RETURN_IF_ERROR(hash.add(file, hashed));
  }
  return hash.digits() == stored ? absl::OkStatus() : failure("a prepared file is damaged");
}

}  // namespace

absl::Status write_prepared(const PreparedData& data, const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const std::unique_ptr<PendingFile> pending, PendingFile::create(file));
  HashedWriter writer(*pending);
  const Header header = {.sequences = data.sequences->size(),
                         .tokens = data.sequences->token_count(),
                         .fingerprint = data.fingerprint,
                         .has_text = data.facts.has_text ? 1 : 0,
                         .is_dated = data.facts.is_dated ? 1 : 0,
                         .summary_bytes = std::ssize(data.summary),
                         .example_bytes = std::ssize(data.facts.first_example)};
  RETURN_IF_ERROR(writer.add(std::span(&header, 1)));
  RETURN_IF_ERROR(writer.add(std::span(data.summary)));
  RETURN_IF_ERROR(writer.add(std::span(data.facts.first_example)));
  RETURN_IF_ERROR(write_sequences(*data.sequences, writer));
  return writer.commit();
}

absl::StatusOr<PreparedData> read_prepared(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(InputFile input, InputFile::open(file));
  RETURN_IF_ERROR(check_hash(input));
  Header header{};
  RETURN_IF_ERROR(input.read_at(0, &header, kHeaderBytes));
  std::string texts(header.summary_bytes + header.example_bytes, ' ');
  RETURN_IF_ERROR(input.read_at(kHeaderBytes, texts.data(), std::ssize(texts)));
  return PreparedData{.sequences = std::make_shared<FileSequences>(std::move(input), header),
                      .fingerprint = header.fingerprint,
                      .summary = texts.substr(0, header.summary_bytes),
                      .facts = {.first_example = texts.substr(header.summary_bytes),
                                .has_text = header.has_text != 0,
                                .is_dated = header.is_dated != 0}};
}

}  // namespace lockstep
