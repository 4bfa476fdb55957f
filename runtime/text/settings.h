// What the files beside a vocabulary say about it, and helpers for reading tokenizer files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/io/json.h"
#include "runtime/text/added_tokens.h"

namespace lockstep {

// From tokenizer_config.json, special_tokens_map.json and config.json. Each may be absent.
struct TokenizerSettings {
  std::string file;  // The path of tokenizer_config.json, for messages.
  std::string tokenizer_class;
  std::string model_type;
  std::optional<bool> add_bos_token;
  std::optional<bool> add_eos_token;
  std::optional<bool> add_prefix_space;
  std::optional<bool> legacy;
  std::string bos_token;  // Empty if no file names it.
  std::string eos_token;
  std::optional<int32_t> model_eos_id;
  std::vector<std::string> special_tokens;  // All that are named, with those two.
  std::vector<AddedToken> added_tokens;

  static absl::StatusOr<TokenizerSettings> read(const std::filesystem::path& folder);
};

// The first eos_token_id of a config.json.
std::optional<int32_t> model_end_of_sequence(const SortedJson& config);

// The id of the EOS token that the settings name, else `fallback`.
absl::StatusOr<int32_t> find_end_of_sequence(const Tokenizer& tokenizer,
                                             const TokenizerSettings& settings,
                                             std::optional<int32_t> fallback);

// The "added_tokens" of a tokenizer.json.
absl::StatusOr<std::vector<AddedToken>> parse_added_tokens(const SortedJson& definition,
                                                           const std::string& file);

std::optional<int32_t> as_token_id(const SortedJson& value);

// Refuses a setting that would change the ids and that we lack. `supported` lists what we have.
absl::Status unsupported(const std::string& file, const std::string& key, const SortedJson& value,
                         const std::string& supported);

// Refuses a value that no tokenizer could have.
absl::Status malformed(const std::string& file, const std::string& key, const SortedJson& value,
                       const std::string& expected);

// A boolean member, or nothing if it is absent or null.
absl::StatusOr<std::optional<bool>> read_flag(const SortedJson& object, const std::string& key,
                                              const std::string& file);

// The steps of a part of tokenizer.json, in order: none for null, and the `list_key` members of a
// Sequence, however nested.
std::vector<const SortedJson*> steps_of(const SortedJson& part, const std::string& list_key);

}  // namespace lockstep
