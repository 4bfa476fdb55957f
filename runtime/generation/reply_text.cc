#include "runtime/generation/reply_text.h"

#include "absl/strings/numbers.h"

#include "runtime/io/file.h"
#include "runtime/job/model_source.h"
#include "runtime/text/model_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<TokenIds> read_stop_ids(const Program& program) {
  // The file belongs to the model, but a hub gives it with the model's tokenizer.
  ASSIGN_OR_RETURN(const Job plain,
                   changed_job(program.job, {{"tokenizer_name_or_path", nullptr}}));
  const absl::StatusOr<fs::path> folder = find_model(plain, ModelPart::kTokenizer);
  const fs::path file = folder.value_or("") / "generation_config.json";
  ASSIGN_OR_RETURN(const SortedJson generation, folder.ok() ? read_if_present(file) : SortedJson());
  const SortedJson& given = member(generation, "eos_token_id");
  const Json named = given.is_null() ? member(program.model_config, "eos_token_id") : Json(given);
  TokenIds ids;
  for (const Json& id : named) {
    if (!id.is_number_integer()) {
      return refusal(given.is_null() ? "config.json" : file.string(), ": eos_token_id is ",
                     excerpt(named), ".\n  Give it a token's id, or a list of ids.");
    }
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

// A tokenizer that is there and cannot be used is an error, as its EOS would be missed.
bool has_tokenizer(const DataOptions& options) {
  const absl::StatusOr<fs::path> path = options.find_tokenizer();
  return path.ok() && (is_file(*path) || is_file(*path / "tokenizer.json") ||
                       is_file(*path / "tokenizer.model"));
}

}  // namespace

absl::StatusOr<ReplyText> ReplyText::load(const Program& program, const DataOptions& options) {
  ReplyText text;
  ASSIGN_OR_RETURN(text.stop_ids_, read_stop_ids(program));
  DataOptions without_template = options;
  without_template.chat_template = "none";
  without_template.text.template_source.clear();
  text.tools_ = TextTools::load(without_template);
  if (!text.tools_.ok()) {
    const bool is_needed = has_tokenizer(options) || !program.job.tokenizer_name_or_path.empty() ||
                           !options.text.eos_token.empty();
    RETURN_IF_ERROR(is_needed ? text.status() : absl::OkStatus());
    return text;
  }
  text.stop_ids_.push_back(text.tools_->special.end_of_sequence);
  RETURN_IF_ERROR(text.find_special_ids());
  const Tokenizer& tokenizer = *text.tools_->tokenizer;
  // SentencePiece puts a space before a text, and its decoder takes that away again.
  text.drops_first_space_ = tokenizer.decode(tokenizer.encode("a").value_or(TokenIds())) == " a";
  return text;
}

// Added tokens that are not marked as special, such as <think>, are part of the text.
absl::Status ReplyText::find_special_ids() {
  const fs::path folder = tokenizer_folder(tools_->path);
  const bool is_named = tools_->path.extension() == ".json";
  ASSIGN_OR_RETURN(const SortedJson definition,
                   read_if_present(is_named ? tools_->path : folder / "tokenizer.json"));
  for (const SortedJson& token : member(definition, "added_tokens")) {
    if (member(token, "special") == true && member(token, "id").is_number_integer()) {
      special_ids_.insert(token["id"].get<int32_t>());
    }
  }
  ASSIGN_OR_RETURN(const SortedJson config, read_if_present(folder / "tokenizer_config.json"));
  for (const auto& [key, token] : member(config, "added_tokens_decoder").items()) {
    if (int32_t id = 0; absl::SimpleAtoi(key, &id) && member(token, "special") == true) {
      special_ids_.insert(id);
    }
  }
  special_ids_.insert(tools_->special.end_of_sequence);
  special_ids_.insert(tools_->special.before_prompt.begin(), tools_->special.before_prompt.end());
  return absl::OkStatus();
}

Json ReplyText::decode(TokenIds ids) const {
  if (!tools_.ok()) {
    return nullptr;
  }
  std::erase_if(ids, [&](int32_t id) { return special_ids_.contains(id); });
  const std::string text = tools_->tokenizer->decode(ids);
  return text.substr(drops_first_space_ && text.starts_with(' ') ? 1 : 0);
}

Json ReplyText::describe(const ReplyGroup& group, const Reply& reply) const {
  Json line = {
      {"prompt_ids", group.prompt}, {"completion_ids", reply.ids}, {"logprobs", reply.log_probs}};
  if (tools_.ok()) {
    line["completion"] = decode(reply.ids);
  }
  return line;
}

}  // namespace lockstep
