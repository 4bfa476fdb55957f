#include "runtime/text/library_tokenizer.h"

#include "absl/strings/numbers.h"

#include "runtime/io/file.h"
#include "runtime/python/worker_pool.h"
#include "runtime/text/model_files.h"
#include "runtime/text/settings.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// In the order of their ids, as the library numbers them as they come.
Json tokens_to_add(const SortedJson& config) {
  std::map<int32_t, SortedJson> by_id;
  for (const auto& [key, token] : member(config, "added_tokens_decoder").items()) {
    if (int32_t id = 0; absl::SimpleAtoi(key, &id) && member(token, "content").is_string()) {
      by_id[id] = token;
    }
  }
  Json tokens = Json::array();
  for (const auto& [id, token] : by_id) {
    tokens.push_back(Json(token));
  }
  return tokens;
}

class LibraryTokenizer final : public Tokenizer {
 public:
  LibraryTokenizer(const fs::path& file, Json settings)
      : workers_("tokens", file.string() + ": this tokenizer", std::move(settings)) {}

  absl::Status load(const fs::path& folder, const Json& names) {
    ASSIGN_OR_RETURN(const Json facts, workers_.call("describe", Json::object()));
    for (const Json& token : facts["added"]) {
      add_marker(token[0].get<int32_t>(), token[1].get<std::string>());
    }
    special_.before_prompt = facts["before"].get<TokenIds>();
    special_.after_prompt = facts["after"].get<TokenIds>();
    ASSIGN_OR_RETURN(const SortedJson model, read_if_present(folder / "config.json"));
    const TokenizerSettings settings{.file = folder / "tokenizer_config.json",
                                     .eos_token = names.value("eos_token", "")};
    ASSIGN_OR_RETURN(special_.end_of_sequence,
                     find_end_of_sequence(*this, settings, model_end_of_sequence(model)));
    return absl::OkStatus();
  }

  absl::StatusOr<TokenIds> encode(std::string_view text) const override {
    ASSIGN_OR_RETURN(const Json ids, workers_.call("encode", {{"text", text}}));
    return ids.get<TokenIds>();
  }

  std::optional<int32_t> find(const std::string& token) const override {
    const Json id = workers_.call("find", {{"token", token}}).value_or(Json());
    return id.is_null() ? std::nullopt : std::optional(id.get<int32_t>());
  }

  std::vector<std::string> decode_each(const TokenIds& ids) const override {
    const absl::StatusOr<Json> texts = workers_.call("decode_each", {{"ids", ids}});
    return texts.ok() ? texts->get<std::vector<std::string>>()
                      : std::vector<std::string>(ids.size());
  }

  // A character may take several tokens, and the library gives no bytes for one alone.
  std::string decode(const TokenIds& ids) const override {
    return workers_.call("decode", {{"ids", ids}}).value_or("").get<std::string>();
  }

  const SpecialTokens& special_tokens() const override { return special_; }

 private:
  mutable WorkerPool workers_;
  SpecialTokens special_;
};

absl::StatusOr<std::unique_ptr<Tokenizer>> load_with_library(const fs::path& file) {
  const fs::path folder = file.parent_path();
  ASSIGN_OR_RETURN(const SortedJson config, read_if_present(folder / "tokenizer_config.json"));
  ASSIGN_OR_RETURN(const Json names, read_token_names(folder));
  Json settings = {{"file", file.string()},
                   {"added", tokens_to_add(config)},
                   {"named", std::vector<Json>(names.begin(), names.end())},
                   {"splits_special", member(config, "split_special_tokens") == true}};
  auto tokenizer = std::make_unique<LibraryTokenizer>(file, std::move(settings));
  RETURN_IF_ERROR(tokenizer->load(folder, names));
  return tokenizer;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Tokenizer>> load_any_tokenizer(const fs::path& path,
                                                              const std::string& model_type,
                                                              JsonBesideModel role) {
  absl::StatusOr<std::unique_ptr<Tokenizer>> own = Tokenizer::load(path, model_type, role);
  const fs::path file = is_file(path) ? path : path / "tokenizer.json";
  if (own.ok() || file.extension() != ".json" || !is_file(file)) {
    return own;
  }
  absl::StatusOr<std::unique_ptr<Tokenizer>> other = load_with_library(file);
  if (other.ok() || other.status() == own.status()) {
    return other;
  }
  return refusal(own.status().message(), "\n  Also, ", other.status().message());
}

}  // namespace lockstep
