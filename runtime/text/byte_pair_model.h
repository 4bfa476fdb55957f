// Byte-pair encoding of one word.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"

#include "common/status.h"
#include "runtime/io/json.h"
#include "runtime/text/tokenizer.h"

namespace lockstep {

// The printable character that stands for a byte in a byte-level vocabulary, in UTF-8.
const std::string& spell_byte(uint8_t byte);

class BytePairModel {
 public:
  // Reads the "model" of a tokenizer.json.
  static absl::StatusOr<BytePairModel> parse(const SortedJson& model, const std::string& file);

  std::optional<int32_t> find(const std::string& token) const;

  // Appends the ids of `word`, in O(n log n) time for n bytes.
  void encode(std::string_view word, TokenIds& ids) const;

 private:
  struct Merge {
    int32_t rank = 0;
    int32_t result = 0;
  };

  absl::Status read_vocabulary(const SortedJson& model, const std::string& file);
  absl::Status read_merges(const SortedJson& merges, const std::string& file);
  void merge_symbols(TokenIds& symbols) const;

  absl::flat_hash_map<std::string, int32_t> vocabulary_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  std::array<std::optional<int32_t>, 256> byte_ids_;
  bool prefers_whole_words_ = false;
};

}  // namespace lockstep
