#include "runtime/text/byte_pair_model.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_format.h"

#include "runtime/text/settings.h"
#include "runtime/text/unicode.h"

namespace lockstep {
namespace {

// Bytes that Latin-1 prints stand for themselves. The others take U+0100 onwards, in order.
std::array<std::string, 256> make_spellings() {
  std::array<std::string, 256> spellings;
  int next_spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const int code = printable ? byte : next_spare++;
    if (code < 0x80) {
      spellings[byte] = {static_cast<char>(code)};
    } else {
      spellings[byte] = {static_cast<char>(0xc0 | (code >> 6)),
                         static_cast<char>(0x80 | (code & 0x3f))};
    }
  }
  return spellings;
}

std::string spelled_bytes(std::string_view token) {
  static const std::array<std::string, 256> kSpellings = make_spellings();
  std::string bytes;
  while (!token.empty()) {
    const std::string_view character = first_character(token);
    token.remove_prefix(character.size());
    bytes += static_cast<char>(std::ranges::find(kSpellings, character) - kSpellings.begin());
  }
  return bytes;
}

absl::Status check_supported(const SortedJson& model, const std::string& file) {
  if (const SortedJson& type = member(model, "type"); !type.is_null() && type != "BPE") {
    return unsupported(file, "model.type", type, "BPE");
  }
  const std::array<std::pair<const char*, SortedJson>, 3> neutral_values = {{
      {"dropout", 0},
      {"continuing_subword_prefix", ""},
      {"end_of_word_suffix", ""},
  }};
  for (const auto& [key, neutral] : neutral_values) {
    if (const SortedJson& value = member(model, key); !value.is_null() && value != neutral) {
      return unsupported(file, absl::StrCat("model.", key), value, excerpt(neutral));
    }
  }
  return absl::OkStatus();
}

// A merge is written as "left right" or as ["left", "right"].
std::optional<std::pair<std::string, std::string>> merge_parts(const SortedJson& merge) {
  if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
    return std::pair(merge[0].get<std::string>(), merge[1].get<std::string>());
  }
  const std::string text = merge.is_string() ? merge.get<std::string>() : "";
  const size_t space = text.find(' ');
  if (space == std::string::npos) {
    return std::nullopt;
  }
  return std::pair(text.substr(0, space), text.substr(space + 1));
}

}  // namespace

const std::string& spell_byte(uint8_t byte) {
  static const std::array<std::string, 256> kSpellings = make_spellings();
  return kSpellings[byte];
}

absl::StatusOr<BytePairModel> BytePairModel::parse(const SortedJson& model, Alphabet alphabet,
                                                   const std::string& file) {
  RETURN_IF_ERROR(check_supported(model, file));
  BytePairModel result;
  result.alphabet_ = alphabet;
  RETURN_IF_ERROR(result.read_vocabulary(model, file));
  RETURN_IF_ERROR(alphabet == Alphabet::kBytes ? result.read_byte_tokens(model, file)
                                               : result.read_fallbacks(model, file));
  RETURN_IF_ERROR(result.read_merges(member(model, "merges"), file));
  ASSIGN_OR_RETURN(const auto ignores_merges, read_flag(model, "ignore_merges", file));
  result.prefers_whole_words_ = ignores_merges.value_or(false);
  return result;
}

absl::Status BytePairModel::read_vocabulary(const SortedJson& model, const std::string& file) {
  const SortedJson& vocabulary = member(model, "vocab");
  if (!vocabulary.is_object()) {
    return malformed(file, "model.vocab", vocabulary.type_name(), "an object of tokens and ids");
  }
  vocabulary_.reserve(vocabulary.size());
  for (const auto& [token, value] : vocabulary.items()) {
    const std::optional<int32_t> id = as_token_id(value);
    if (!id) {
      return malformed(file, absl::StrCat("the id of ", excerpt(token)), value, "a whole number");
    }
    vocabulary_.emplace(token, *id);
  }
  return absl::OkStatus();
}

absl::Status BytePairModel::read_byte_tokens(const SortedJson& model, const std::string& file) {
  ASSIGN_OR_RETURN(const auto falls_back, read_flag(model, "byte_fallback", file));
  if (falls_back.value_or(false)) {
    return unsupported(file, "model.byte_fallback", true, "false, after ByteLevel");
  }
  const SortedJson& unknown = member(model, "unk_token");
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = find(spell_byte(byte));
    if (!byte_ids_[byte] && !unknown.is_null()) {
      return unsupported(file, "model.unk_token", unknown, "null, if a byte has no token");
    }
  }
  return absl::OkStatus();
}

absl::Status BytePairModel::read_fallbacks(const SortedJson& model, const std::string& file) {
  ASSIGN_OR_RETURN(const auto falls_back, read_flag(model, "byte_fallback", file));
  for (int byte = 0; falls_back.value_or(false) && byte < 256; ++byte) {
    byte_ids_[byte] = find(absl::StrFormat("<0x%02X>", byte));
  }
  ASSIGN_OR_RETURN(const auto fuses, read_flag(model, "fuse_unk", file));
  fuses_unknown_ = fuses.value_or(false);
  const SortedJson& unknown = member(model, "unk_token");
  unknown_id_ = unknown.is_string() ? find(unknown.get<std::string>()) : std::nullopt;
  if (!unknown.is_null() && !unknown_id_) {
    return malformed(file, "model.unk_token", unknown, "a token of the vocabulary");
  }
  return absl::OkStatus();
}

absl::Status BytePairModel::read_merges(const SortedJson& merges, const std::string& file) {
  if (!merges.is_array()) {
    return malformed(file, "model.merges", merges.type_name(), "a list");
  }
  merges_.reserve(merges.size());
  int32_t rank = 0;
  for (const SortedJson& merge : merges) {
    const auto parts = merge_parts(merge);
    const auto left = parts ? find(parts->first) : std::nullopt;
    const auto right = parts ? find(parts->second) : std::nullopt;
    const auto result = parts ? find(parts->first + parts->second) : std::nullopt;
    if (!left || !right || !result) {
      return malformed(file, absl::StrCat("model.merges[", rank, "]"), merge,
                       "two tokens that join into a third");
    }
    merges_[{*left, *right}] = {.rank = rank++, .result = *result};
  }
  return absl::OkStatus();
}

std::optional<int32_t> BytePairModel::find(const std::string& token) const {
  const auto found = vocabulary_.find(token);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

void BytePairModel::encode(std::string_view word, TokenIds& ids) const {
  if (const std::optional<int32_t> id = prefers_whole_words_ ? find_word(word) : std::nullopt) {
    ids.push_back(*id);
    return;
  }
  TokenIds symbols = alphabet_ == Alphabet::kBytes ? byte_symbols(word) : character_symbols(word);
  merge_symbols(symbols);
  append(ids, symbols);
}

std::vector<std::string> BytePairModel::decode_each(const TokenIds& ids) const {
  absl::flat_hash_map<int32_t, std::string> texts;
  for (const int32_t id : ids) {
    texts[id] = "";
  }
  for (const auto& [token, id] : vocabulary_) {
    if (const auto wanted = texts.find(id); wanted != texts.end()) {
      wanted->second = alphabet_ == Alphabet::kBytes ? spelled_bytes(token) : decode_piece(token);
    }
  }
  std::vector<std::string> each;
  each.reserve(ids.size());
  for (const int32_t id : ids) {
    each.push_back(texts[id]);
  }
  return each;
}

std::optional<int32_t> BytePairModel::find_word(std::string_view word) const {
  if (alphabet_ == Alphabet::kCharacters) {
    return find(std::string(word));
  }
  std::string spelled;
  for (const char byte : word) {
    spelled += spell_byte(byte);
  }
  return find(spelled);
}

TokenIds BytePairModel::byte_symbols(std::string_view word) const {
  TokenIds symbols;
  symbols.reserve(word.size());
  for (const char byte : word) {
    // The tokenizers library also skips a byte with no token. SmolLM2 lacks a few rare ones.
    if (const std::optional<int32_t>& id = byte_ids_[static_cast<uint8_t>(byte)]) {
      symbols.push_back(*id);
    }
  }
  return symbols;
}

// As in the tokenizers library, an unknown token is held back until the next known character, even
// past characters that fall back to bytes, and a character that nothing can stand for is skipped.
TokenIds BytePairModel::character_symbols(std::string_view word) const {
  TokenIds symbols;
  bool holds_unknown = false;
  const auto release_unknown = [&] {
    if (std::exchange(holds_unknown, false)) {
      symbols.push_back(*unknown_id_);
    }
  };
  const auto has_token = [&](uint8_t byte) { return byte_ids_[byte].has_value(); };
  while (!word.empty()) {
    const std::string_view character = first_character(word);
    word.remove_prefix(character.size());
    if (const std::optional<int32_t> id = find_word(character)) {
      release_unknown();
      symbols.push_back(*id);
    } else if (std::ranges::all_of(character, has_token)) {
      append(symbols, byte_symbols(character));
    } else if (unknown_id_) {
      if (!fuses_unknown_) {
        release_unknown();
      }
      holds_unknown = true;
    }
  }
  release_unknown();
  return symbols;
}

// The symbols form a linked list in place: a merge keeps its left slot and empties its right one.
// A heap holds every adjacent pair that can merge, lowest rank first and then leftmost. Entries
// that an earlier merge made stale stay in the heap, and are skipped when they come up.
void BytePairModel::merge_symbols(TokenIds& symbols) const {
  constexpr int32_t kEmptied = -1;
  const int64_t count = std::ssize(symbols);
  // Allocating would take as long as merging a usual word.
  constexpr size_t kUsualSymbols = 32;
  absl::InlinedVector<int64_t, kUsualSymbols> previous(count);
  absl::InlinedVector<int64_t, kUsualSymbols> next(count);
  using Candidate = std::pair<int32_t, int64_t>;  // Rank, and left slot.
  std::priority_queue<Candidate, absl::InlinedVector<Candidate, kUsualSymbols>, std::greater<>>
      candidates;
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || next[left] == count) {
      return nullptr;
    }
    const auto found = merges_.find(std::pair(symbols[left], symbols[next[left]]));
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto consider = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) {
      candidates.emplace(merge->rank, left);
    }
  };
  for (int64_t slot = 0; slot < count; ++slot) {
    previous[slot] = slot - 1;
    next[slot] = slot + 1;
    consider(slot);
  }
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) {
      continue;
    }
    const int64_t right = next[left];
    symbols[left] = merge->result;
    symbols[right] = kEmptied;
    next[left] = next[right];
    if (next[left] < count) {
      previous[next[left]] = left;
    }
    consider(previous[left]);
    consider(left);
  }
  std::erase(symbols, kEmptied);
}

}  // namespace lockstep
