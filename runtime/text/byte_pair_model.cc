#include "runtime/text/byte_pair_model.h"

#include <functional>
#include <queue>
#include <vector>

#include "runtime/text/settings.h"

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

absl::Status check_supported(const SortedJson& model, const std::string& file) {
  if (const SortedJson& type = member(model, "type"); !type.is_null() && type != "BPE") {
    return unsupported(file, "model.type", type, "BPE");
  }
  const std::array<std::pair<const char*, SortedJson>, 4> neutral_values = {{
      {"dropout", 0},
      {"byte_fallback", false},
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

absl::StatusOr<BytePairModel> BytePairModel::parse(const SortedJson& model,
                                                   const std::string& file) {
  RETURN_IF_ERROR(check_supported(model, file));
  BytePairModel result;
  RETURN_IF_ERROR(result.read_vocabulary(model, file));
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
  const SortedJson& unknown = member(model, "unk_token");
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = find(spell_byte(byte));
    if (!byte_ids_[byte] && !unknown.is_null()) {
      return unsupported(file, "model.unk_token", unknown, "null, if a byte has no token");
    }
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
  if (prefers_whole_words_) {
    std::string spelled;
    for (const char byte : word) {
      spelled += spell_byte(byte);
    }
    if (const std::optional<int32_t> id = find(spelled)) {
      ids.push_back(*id);
      return;
    }
  }
  TokenIds symbols;
  symbols.reserve(word.size());
  for (const char byte : word) {
    // The tokenizers library also skips a byte with no token. SmolLM2 lacks a few rare ones.
    if (const std::optional<int32_t>& id = byte_ids_[static_cast<uint8_t>(byte)]) {
      symbols.push_back(*id);
    }
  }
  merge_symbols(symbols);
  append(ids, symbols);
}

// The symbols form a linked list in place: a merge keeps its left slot and empties its right one.
// A heap holds every adjacent pair that can merge, lowest rank first and then leftmost. Entries
// that an earlier merge made stale stay in the heap, and are skipped when they come up.
void BytePairModel::merge_symbols(TokenIds& symbols) const {
  constexpr int32_t kEmptied = -1;
  const int64_t count = std::ssize(symbols);
  std::vector<int64_t> previous(count);
  std::vector<int64_t> next(count);
  using Candidate = std::pair<int32_t, int64_t>;  // Rank, and left slot.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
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
