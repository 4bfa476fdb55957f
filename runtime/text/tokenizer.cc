#include "runtime/text/tokenizer.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

#include "runtime/io/file.h"
#include "runtime/io/json.h"
#include "runtime/text/json_tokenizer.h"
#include "runtime/text/sentencepiece_tokenizer.h"
#include "runtime/text/settings.h"

namespace lockstep {
namespace {

absl::StatusOr<TokenizerSettings> read_settings_in(const std::filesystem::path& folder,
                                                   const std::string& model_type) {
  ASSIGN_OR_RETURN(TokenizerSettings settings, TokenizerSettings::read(folder));
  if (!model_type.empty()) {
    settings.model_type = model_type;
  }
  return settings;
}

// These classes of transformers have no rules of their own.
bool reads_json_alone(const TokenizerSettings& settings) {
  return settings.tokenizer_class == "PreTrainedTokenizerFast" ||
         settings.tokenizer_class == "TokenizersBackend";
}

absl::StatusOr<std::unique_ptr<Tokenizer>> load_folder(const std::filesystem::path& folder,
                                                       const std::string& model_type,
                                                       JsonBesideModel role) {
  const std::filesystem::path json_file = folder / "tokenizer.json";
  const std::filesystem::path model_file = folder / "tokenizer.model";
  if (!is_file(json_file) && !is_file(model_file)) {
    return refusal(folder.string(), ": has neither tokenizer.json nor tokenizer.model.\n  Set ",
                   "tokenizer_name_or_path to a model that has one, or give rows of token ids.");
  }
  ASSIGN_OR_RETURN(TokenizerSettings settings, read_settings_in(folder, model_type));
  std::optional<SpecialTokens> around;
  if (is_file(json_file)) {
    ASSIGN_OR_RETURN(const SortedJson definition, read_sorted_json(json_file));
    const bool decides = role == JsonBesideModel::kAsInTransformers;
    if (is_byte_level(definition) || !is_file(model_file) ||
        (decides && reads_json_alone(settings))) {
      return load_json_tokenizer(definition, json_file.string(), settings);
    }
    // Tokens that were added to a SentencePiece model may be recorded only here.
    ASSIGN_OR_RETURN(const auto added, parse_added_tokens(definition, json_file.string()));
    settings.added_tokens.insert(settings.added_tokens.end(), added.begin(), added.end());
    if (decides && definition.contains("post_processor")) {
      ASSIGN_OR_RETURN(around,
                       parse_post_processor(definition["post_processor"], json_file.string()));
    }
  }
  return load_sentencepiece_tokenizer(model_file, settings, around);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::load(const std::filesystem::path& path,
                                                           const std::string& model_type,
                                                           JsonBesideModel role) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    return load_folder(path, model_type, role);
  }
  ASSIGN_OR_RETURN(const TokenizerSettings settings,
                   read_settings_in(path.parent_path(), model_type));
  if (path.extension() != ".json") {
    return load_sentencepiece_tokenizer(path, settings);
  }
  ASSIGN_OR_RETURN(const SortedJson definition, read_sorted_json(path));
  return load_json_tokenizer(definition, path.string(), settings);
}

std::string Tokenizer::decode(const TokenIds& ids) const {
  return absl::StrJoin(decode_each(ids), "");
}

absl::StatusOr<TokenIds> Tokenizer::encode_prompt(std::string_view text) const {
  ASSIGN_OR_RETURN(const TokenIds body, encode(text));
  TokenIds ids = special_tokens().before_prompt;
  append(ids, body);
  append(ids, special_tokens().after_prompt);
  return ids;
}

absl::StatusOr<TokenIds> Tokenizer::encode_reply(std::string_view text) const {
  ASSIGN_OR_RETURN(TokenIds ids, encode(text));
  ids.push_back(special_tokens().end_of_sequence);
  return ids;
}

std::string decode_piece(const std::string& piece) {
  if (int byte = 0; piece.size() == 6 && piece.starts_with("<0x") &&
                    absl::SimpleHexAtoi(piece.substr(3, 2), &byte)) {
    return {static_cast<char>(byte)};
  }
  return absl::StrReplaceAll(piece, {{"▁", " "}});
}

}  // namespace lockstep
