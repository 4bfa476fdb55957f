#include "runtime/text/settings.h"

#include <limits>

#include "absl/strings/numbers.h"

#include "runtime/text/model_files.h"

namespace lockstep {
namespace {

// A token is written as its text, or as an object with that text as its "content".
std::string content_of(const SortedJson& token) {
  const SortedJson& content = token.is_object() ? member(token, "content") : token;
  return content.is_string() ? content.get<std::string>() : "";
}

absl::StatusOr<AddedToken> parse_added_token(const SortedJson& token, std::optional<int32_t> id,
                                             const std::string& file) {
  if (!id || content_of(token).empty()) {
    return malformed(file, "an added token", token, "a token with an id and content");
  }
  ASSIGN_OR_RETURN(const auto single_word, read_flag(token, "single_word", file));
  if (single_word.value_or(false)) {
    return unsupported(file, absl::StrCat("single_word of ", excerpt(content_of(token))), true,
                       "false");
  }
  ASSIGN_OR_RETURN(const auto left, read_flag(token, "lstrip", file));
  ASSIGN_OR_RETURN(const auto right, read_flag(token, "rstrip", file));
  ASSIGN_OR_RETURN(const auto normalized, read_flag(token, "normalized", file));
  return AddedToken{.content = content_of(token),
                    .id = *id,
                    .strips_left = left.value_or(false),
                    .strips_right = right.value_or(false),
                    .normalized = normalized.value_or(member(token, "special") != true)};
}

absl::Status read_flags(const SortedJson& config, TokenizerSettings& settings) {
  const std::string& file = settings.file;
  ASSIGN_OR_RETURN(settings.add_bos_token, read_flag(config, "add_bos_token", file));
  ASSIGN_OR_RETURN(settings.add_eos_token, read_flag(config, "add_eos_token", file));
  ASSIGN_OR_RETURN(settings.add_prefix_space, read_flag(config, "add_prefix_space", file));
  ASSIGN_OR_RETURN(settings.legacy, read_flag(config, "legacy", file));
  ASSIGN_OR_RETURN(const auto splits, read_flag(config, "split_special_tokens", file));
  if (splits.value_or(false)) {
    return unsupported(file, "split_special_tokens", true, "false");
  }
  if (const SortedJson& options = member(config, "sp_model_kwargs"); !options.empty()) {
    return unsupported(file, "sp_model_kwargs", options, "{}");
  }
  return absl::OkStatus();
}

// Where an earlier source has named BOS or EOS, that one stays.
absl::Status read_named_tokens(const SortedJson& source, const std::filesystem::path& file,
                               TokenizerSettings& settings) {
  for (const char* key : {"bos_token", "eos_token", "unk_token", "pad_token", "sep_token",
                          "cls_token", "mask_token"}) {
    const SortedJson& token = member(source, key);
    if (!token.is_null() && !token.is_string() && content_of(token).empty()) {
      return malformed(file.string(), key, token, "the text of a token");
    }
    settings.special_tokens.push_back(content_of(token));
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const SortedJson& token : member(source, key)) {
      settings.special_tokens.push_back(content_of(token));
    }
  }
  std::erase(settings.special_tokens, "");
  if (settings.bos_token.empty()) {
    settings.bos_token = content_of(member(source, "bos_token"));
  }
  if (settings.eos_token.empty()) {
    settings.eos_token = content_of(member(source, "eos_token"));
  }
  return absl::OkStatus();
}

absl::Status read_added_tokens(const SortedJson& config, const std::filesystem::path& folder,
                               TokenizerSettings& settings) {
  for (const auto& [key, token] : member(config, "added_tokens_decoder").items()) {
    int32_t id = 0;
    const bool is_id = absl::SimpleAtoi(key, &id) && id >= 0;
    ASSIGN_OR_RETURN(
        settings.added_tokens.emplace_back(),
        parse_added_token(token, is_id ? std::optional(id) : std::nullopt, settings.file));
  }
  const std::filesystem::path old_file = folder / "added_tokens.json";
  ASSIGN_OR_RETURN(const SortedJson old_list, read_if_present(old_file));
  for (const auto& [content, id] : old_list.items()) {
    ASSIGN_OR_RETURN(settings.added_tokens.emplace_back(),
                     parse_added_token(content, as_token_id(id), old_file.string()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TokenizerSettings> TokenizerSettings::read(const std::filesystem::path& folder) {
  const std::filesystem::path map_file = folder / "special_tokens_map.json";
  TokenizerSettings settings{.file = folder / "tokenizer_config.json"};
  ASSIGN_OR_RETURN(const SortedJson config, read_if_present(settings.file));
  ASSIGN_OR_RETURN(const SortedJson map, read_if_present(map_file));
  ASSIGN_OR_RETURN(const SortedJson model, read_if_present(folder / "config.json"));
  settings.tokenizer_class = content_of(member(config, "tokenizer_class"));
  settings.model_type = content_of(member(model, "model_type"));
  RETURN_IF_ERROR(read_flags(config, settings));
  RETURN_IF_ERROR(read_added_tokens(config, folder, settings));
  // As in transformers, the map wins only over a configuration of the old kind.
  if (config.contains("added_tokens_decoder")) {
    RETURN_IF_ERROR(read_named_tokens(config, settings.file, settings));
    RETURN_IF_ERROR(read_named_tokens(map, map_file, settings));
  } else {
    RETURN_IF_ERROR(read_named_tokens(map, map_file, settings));
    RETURN_IF_ERROR(read_named_tokens(config, settings.file, settings));
  }
  settings.model_eos_id = model_end_of_sequence(model);
  return settings;
}

std::optional<int32_t> model_end_of_sequence(const SortedJson& config) {
  const SortedJson& ends = member(config, "eos_token_id");
  return as_token_id(ends.is_array() && !ends.empty() ? ends.front() : ends);
}

absl::StatusOr<int32_t> find_end_of_sequence(const Tokenizer& tokenizer,
                                             const TokenizerSettings& settings,
                                             std::optional<int32_t> fallback) {
  const std::optional<int32_t> id =
      settings.eos_token.empty() ? fallback : tokenizer.find(settings.eos_token);
  if (id) {
    return *id;
  }
  return refusal(settings.file, ": eos_token ",
                 settings.eos_token.empty()
                     ? "is not set, and replies need one"
                     : absl::StrCat(excerpt(settings.eos_token), " is not in the vocabulary"),
                 ".\n  Set it to the token that ends a reply.");
}

absl::StatusOr<std::vector<AddedToken>> parse_added_tokens(const SortedJson& definition,
                                                           const std::string& file) {
  std::vector<AddedToken> tokens;
  for (const SortedJson& token : member(definition, "added_tokens")) {
    ASSIGN_OR_RETURN(tokens.emplace_back(),
                     parse_added_token(token, as_token_id(member(token, "id")), file));
  }
  return tokens;
}

std::optional<int32_t> as_token_id(const SortedJson& value) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > std::numeric_limits<int32_t>::max()) {
    return std::nullopt;
  }
  return value.get<int32_t>();
}

absl::Status unsupported(const std::string& file, const std::string& key, const SortedJson& value,
                         const std::string& supported) {
  return refusal(file, ": ", key, " is ", excerpt(value), ", but Lockstep supports only ",
                 supported, ".\n  Tokenize the data yourself, and give rows of token ids.");
}

absl::Status malformed(const std::string& file, const std::string& key, const SortedJson& value,
                       const std::string& expected) {
  return refusal(file, ": ", key, " is ", excerpt(value), ", but must be ", expected,
                 ".\n  Correct it, or download the file again.");
}

absl::StatusOr<std::optional<bool>> read_flag(const SortedJson& object, const std::string& key,
                                              const std::string& file) {
  const SortedJson& value = member(object, key);
  if (value.is_null()) {
    return std::optional<bool>();
  }
  if (!value.is_boolean()) {
    return malformed(file, key, value, "true or false");
  }
  return std::optional(value.get<bool>());
}

std::vector<const SortedJson*> steps_of(const SortedJson& part, const std::string& list_key) {
  if (part.is_null()) {
    return {};
  }
  if (member(part, "type") != "Sequence" || !member(part, list_key).is_array()) {
    return {&part};
  }
  std::vector<const SortedJson*> steps;
  for (const SortedJson& inner : member(part, list_key)) {
    const std::vector<const SortedJson*> more = steps_of(inner, list_key);
    steps.insert(steps.end(), more.begin(), more.end());
  }
  return steps;
}

}  // namespace lockstep
