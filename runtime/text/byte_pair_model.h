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

// What a word is made of before any merge.
enum class Alphabet { kBytes, kCharacters };

class BytePairModel {
 public:
  // Reads the "model" of a tokenizer.json.
  static absl::StatusOr<BytePairModel> parse(const SortedJson& model, Alphabet alphabet,
                                             const std::string& file);

  std::optional<int32_t> find(const std::string& token) const;

  // Appends the ids of `word`, in O(n log n) time for n bytes.
  void encode(std::string_view word, TokenIds& ids) const;

  // As in Tokenizer. It passes once over the vocabulary.
  std::vector<std::string> decode_each(const TokenIds& ids) const;

 private:
  struct Merge {
    int32_t rank = 0;
    int32_t result = 0;
  };

  absl::Status read_vocabulary(const SortedJson& model, const std::string& file);
  absl::Status read_merges(const SortedJson& merges, const std::string& file);
  absl::Status read_byte_tokens(const SortedJson& model, const std::string& file);
  absl::Status read_fallbacks(const SortedJson& model, const std::string& file);
  std::optional<int32_t> find_word(std::string_view word) const;
  TokenIds byte_symbols(std::string_view word) const;
  TokenIds character_symbols(std::string_view word) const;
  void merge_symbols(TokenIds& symbols) const;

  Alphabet alphabet_ = Alphabet::kBytes;
  absl::flat_hash_map<std::string, int32_t> vocabulary_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  // The alphabet itself, or the fallback for a character that has no token.
  std::array<std::optional<int32_t>, 256> byte_ids_;
  std::optional<int32_t> unknown_id_;
  bool fuses_unknown_ = false;
  bool prefers_whole_words_ = false;
};

}  // namespace lockstep
