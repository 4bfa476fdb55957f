// An `.idx` is little-endian and unaligned: "MMIDIDX\0\0", u64 version, u8 type, u64 N sequences,
// u64 D documents, N i32 lengths, N i64 byte offsets into the `.bin`, D i64 document starts.
#include "runtime/data/indexed_tokens.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string_view>
#include <utility>

#include "runtime/io/mapped_file.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic("MMIDIDX\0\0", 9);
constexpr int64_t kHeaderBytes = 34;
// The index is read in blocks of this many entries. Memory holds one number for each block.
constexpr int64_t kBlock = 1024;
constexpr const char* kAdvice = "Copy both files of the pair again, or make them anew.";

// Tokens that lie side by side in the `.bin`.
struct Run {
  int64_t offset = 0;
  std::span<int32_t> tokens;
};

template <typename Number>
Number load(const char* bytes) {
  Number number;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

template <typename Number>
absl::StatusOr<std::vector<Number>> read_numbers(const MappedFile& file, int64_t offset,
                                                 int64_t count) {
  std::vector<Number> numbers(count);
  RETURN_IF_ERROR(file.read_at(offset, numbers.data(), count * int64_t{sizeof(Number)}));
  return numbers;
}

template <typename Stored>
absl::Status read_run(const MappedFile& file, const Run& run, int64_t vocabulary_size) {
  ASSIGN_OR_RETURN(const std::vector<Stored> stored,
                   read_numbers<Stored>(file, run.offset, std::ssize(run.tokens)));
  for (size_t index = 0; index < stored.size(); ++index) {
    const auto id = +stored[index];
    if (std::cmp_less(id, 0) || std::cmp_greater_equal(id, vocabulary_size)) {
      return refusal(file.name(), ": the token at byte ", run.offset + index * sizeof(Stored),
                     " is ", id, ", outside the model's vocabulary of ", vocabulary_size,
                     ".\n  Make the corpus with this model's tokenizer.");
    }
    run.tokens[index] = static_cast<int32_t>(id);
  }
  return absl::OkStatus();
}

struct TokenType {
  int code;
  int64_t bytes;
  absl::Status (*read)(const MappedFile&, const Run&, int64_t);
};

constexpr std::array<TokenType, 8> kTokenTypes = {{{1, 1, read_run<uint8_t>},
                                                   {2, 1, read_run<int8_t>},
                                                   {3, 2, read_run<int16_t>},
                                                   {4, 4, read_run<int32_t>},
                                                   {5, 8, read_run<int64_t>},
                                                   {8, 2, read_run<uint16_t>},
                                                   {9, 4, read_run<uint32_t>},
                                                   {10, 8, read_run<uint64_t>}}};

struct Header {
  TokenType type;
  int64_t sequences;
  int64_t documents;
};

absl::StatusOr<Header> read_header(const MappedFile& index) {
  std::array<char, kHeaderBytes> bytes = {};
  RETURN_IF_ERROR(index.read_at(0, bytes.data(), std::min(kHeaderBytes, index.size())));
  if (std::string_view(bytes.data(), kMagic.size()) != kMagic) {
    return refusal(index.name(), ": does not start with MMIDIDX.\n  Give an index in the `mmap` ",
                   "format of Megatron-LM or PaddleNLP.");
  }
  if (index.size() < kHeaderBytes) {
    return refusal(index.name(), ": ends within its header, at byte ", index.size(), ".\n  ",
                   kAdvice);
  }
  if (const auto version = load<uint64_t>(&bytes[9]); version != 1) {
    return refusal(index.name(), ": has version ", version, ", and only 1 is known.\n  ", kAdvice);
  }
  const int code = load<uint8_t>(&bytes[17]);
  const auto type = std::ranges::find(kTokenTypes, code, &TokenType::code);
  if (type == kTokenTypes.end()) {
    return refusal(index.name(), ": has token type ", code, ", which is not a type of integer.\n  ",
                   "Use 1 (u8), 2 (i8), 3 (i16), 4 (i32), 5 (i64), 8 (u16), 9 (u32) or 10 (u64).");
  }
  const auto sequences = load<uint64_t>(&bytes[18]);
  const auto documents = load<uint64_t>(&bytes[26]);
  const auto room = static_cast<uint64_t>(index.size() - kHeaderBytes);
  if (sequences > room || documents > room || 12 * sequences + 8 * documents != room) {
    return refusal(index.name(), ": its header lists ", sequences, " sequences and ", documents,
                   " document starts, which does not match its ", index.size(), " bytes.\n  ",
                   kAdvice);
  }
  return Header{*type, static_cast<int64_t>(sequences), static_cast<int64_t>(documents)};
}

class IndexedTokens final : public Sequences {
 public:
  IndexedTokens(std::unique_ptr<MappedFile> index, std::unique_ptr<MappedFile> tokens,
                const Header& header, int64_t vocabulary_size)
      : index_(std::move(index)),
        tokens_(std::move(tokens)),
        header_(header),
        vocabulary_size_(vocabulary_size) {}

  // Checks every sequence, and notes where each block starts.
  absl::Status scan_sequences(Fingerprint& lengths, Progress& progress) {
    const int64_t width = header_.type.bytes;
    int64_t furthest = 0;
    for (int64_t first = 0; first < size(); first += kBlock) {
      progress.update(index_->name(), first, "sequence",
                      static_cast<double>(first) / static_cast<double>(size()));
      ASSIGN_OR_RETURN(const Block block, read_block(first / kBlock));
      int64_t total = token_count();
      for (size_t entry = 0; entry < block.lengths.size(); ++entry) {
        const int64_t length = block.lengths[entry];
        const int64_t offset = block.offsets[entry];
        total += length;
        if (const char* fault = find_fault(length, offset, total)) {
          return refusal(index_->name(), ": sequence ", first + entry, ", of ", length,
                         " tokens at byte ", offset, " of the ", tokens_->size(), " in ",
                         tokens_->name(), ", ", fault, ".\n  ", kAdvice);
        }
        furthest = std::max(furthest, offset + length * width);
        lengths.add(length);
      }
      block_starts_.push_back(total);
    }
    if (furthest != tokens_->size()) {
      return refusal(index_->name(), ": its sequences end at byte ", furthest, ", but ",
                     tokens_->name(), " has ", tokens_->size(), " bytes.\n  ", kAdvice);
    }
    return absl::OkStatus();
  }

  absl::Status check_documents() const {
    int64_t previous = 0;
    for (int64_t first = 0; first < header_.documents; first += kBlock) {
      ASSIGN_OR_RETURN(const std::vector<int64_t> starts,
                       read_numbers<int64_t>(*index_, kHeaderBytes + 12 * size() + 8 * first,
                                             std::min(kBlock, header_.documents - first)));
      for (size_t entry = 0; entry < starts.size(); ++entry) {
        if (starts[entry] < previous || starts[entry] > size()) {
          return refusal(index_->name(), ": document ", first + entry, " starts at sequence ",
                         starts[entry], ", which is not from ", previous, " to ", size(), ".\n  ",
                         kAdvice);
        }
        previous = starts[entry];
      }
    }
    return absl::OkStatus();
  }

  int64_t size() const override { return header_.sequences; }
  int64_t token_count() const override { return block_starts_.back(); }

  absl::StatusOr<int64_t> start(int64_t sequence) const override {
    ASSIGN_OR_RETURN(const Block block, read_block(sequence / kBlock));
    int64_t first = block_starts_[sequence / kBlock];
    for (int64_t entry = 0; entry < sequence % kBlock; ++entry) {
      first += block.lengths[entry];
    }
    return first;
  }

  absl::Status read(int64_t first, std::span<int32_t> tokens) const override {
    ASSIGN_OR_RETURN(const std::vector<Run> runs, find_runs(first, tokens));
    for (const Run& run : runs) {
      RETURN_IF_ERROR(header_.type.read(*tokens_, run, vocabulary_size_));
    }
    return absl::OkStatus();
  }

 private:
  struct Block {
    std::vector<int32_t> lengths;
    std::vector<int64_t> offsets;
  };

  absl::StatusOr<Block> read_block(int64_t number) const {
    const int64_t first = number * kBlock;
    const int64_t count = std::min(kBlock, size() - first);
    Block block;
    ASSIGN_OR_RETURN(block.lengths,
                     read_numbers<int32_t>(*index_, kHeaderBytes + 4 * first, count));
    ASSIGN_OR_RETURN(block.offsets,
                     read_numbers<int64_t>(*index_, kHeaderBytes + 4 * size() + 8 * first, count));
    return block;
  }

  // `total` counts the tokens up to this sequence's end.
  const char* find_fault(int64_t length, int64_t offset, int64_t total) const {
    const int64_t width = header_.type.bytes;
    if (length < 0) {
      return "has a negative length";
    }
    if (offset < 0 || offset > tokens_->size() - length * width) {
      return "lies outside that file";
    }
    if (offset % width != 0) {
      return "starts in the middle of a token";
    }
    return total > tokens_->size() / width ? "makes more tokens than that file holds" : nullptr;
  }

  absl::StatusOr<std::vector<Run>> find_runs(int64_t first, std::span<int32_t> tokens) const {
    const int64_t width = header_.type.bytes;
    int64_t number = std::ranges::upper_bound(block_starts_, first) - block_starts_.begin() - 1;
    int64_t to_skip = first - block_starts_[number];
    std::vector<Run> runs;
    for (; !tokens.empty() && number * kBlock < size(); ++number) {
      ASSIGN_OR_RETURN(const Block block, read_block(number));
      for (size_t entry = 0; entry < block.lengths.size() && !tokens.empty(); ++entry) {
        const int64_t skipped = std::min<int64_t>(to_skip, block.lengths[entry]);
        const int64_t count = std::min(block.lengths[entry] - skipped, std::ssize(tokens));
        const int64_t offset = block.offsets[entry] + skipped * width;
        to_skip -= skipped;
        if (!runs.empty() &&
            runs.back().offset + std::ssize(runs.back().tokens) * width == offset) {
          runs.back().tokens = {runs.back().tokens.data(), runs.back().tokens.size() + count};
        } else if (count > 0) {
          runs.push_back({offset, tokens.first(count)});
        }
        tokens = tokens.subspan(count);
      }
    }
    if (!tokens.empty()) {
      return failure(index_->name(), ": changed while it was being read.");
    }
    return runs;
  }

  std::unique_ptr<MappedFile> index_;
  std::unique_ptr<MappedFile> tokens_;
  Header header_;
  int64_t vocabulary_size_;
  std::vector<int64_t> block_starts_ = {0};  // The tokens before each block, and then in all.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Sequences>> open_indexed_tokens(const std::string& prefix,
                                                               int64_t vocabulary_size,
                                                               Fingerprint& lengths,
                                                               Progress& progress) {
  ASSIGN_OR_RETURN(std::unique_ptr<MappedFile> index, MappedFile::open(prefix + ".idx"));
  ASSIGN_OR_RETURN(std::unique_ptr<MappedFile> tokens, MappedFile::open(prefix + ".bin"));
  ASSIGN_OR_RETURN(const Header header, read_header(*index));
  auto sequences =
      std::make_unique<IndexedTokens>(std::move(index), std::move(tokens), header, vocabulary_size);
  RETURN_IF_ERROR(sequences->scan_sequences(lengths, progress));
  RETURN_IF_ERROR(sequences->check_documents());
  return sequences;
}

}  // namespace lockstep
