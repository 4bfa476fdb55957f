#include "runtime/data/text_tools.h"

#include "runtime/text/library_tokenizer.h"

namespace lockstep {
namespace {

absl::Status choose_end_of_sequence(const std::string& token, TextTools& tools) {
  tools.special = tools.tokenizer->special_tokens();
  if (token.empty()) {
    return absl::OkStatus();
  }
  const std::optional<int32_t> id = tools.tokenizer->find(token);
  if (!id) {
    return refusal("eos_token ", excerpt(token), " is not a token of ", tools.path.string(),
                   ".\n  Name one of its vocabulary, or remove the key.");
  }
  std::erase(tools.special.after_prompt, std::exchange(tools.special.end_of_sequence, *id));
  return absl::OkStatus();
}

absl::StatusOr<Json> template_variables(const TextTools& tools, const TextOptions& options) {
  ASSIGN_OR_RETURN(Json variables, read_token_names(tools.path));
  // transformers has these from the tokenizer's class, if no file names them.
  if (!tools.special.before_prompt.empty()) {
    variables.emplace("bos_token", tools.spell(tools.special.before_prompt.front()));
  }
  variables.emplace("eos_token", tools.spell(tools.special.end_of_sequence));
  if (!options.eos_token.empty()) {
    variables["eos_token"] = options.eos_token;
  }
  variables.update(options.variables);
  return variables;
}

absl::StatusOr<JinjaSources> find_sources(const DataOptions& options, const TextTools& tools) {
  const std::string& name = options.chat_template;
  if (!options.text.template_source.empty()) {
    return JinjaSources{.name = name, .by_use = {{"default", options.text.template_source}}};
  }
  if (options.text.rules == kTextRules && (name.empty() || name == "model")) {
    return read_model_templates(tools.path);
  }
  return JinjaSources();
}

absl::Status choose_template(const DataOptions& options, TextTools& tools) {
  const std::string& name = options.chat_template;
  ASSIGN_OR_RETURN(JinjaSources sources, find_sources(options, tools));
  if (!sources.by_use.empty()) {
    ASSIGN_OR_RETURN(const Json variables, template_variables(tools, options.text));
    tools.jinja = std::make_unique<JinjaTemplate>(std::move(sources), variables, options.text.date,
                                                  *tools.tokenizer);
    return absl::OkStatus();
  }
  if (name == "model" && options.text.spare_template.empty()) {
    return refusal(tools.path.string(), ": has no chat template, and the job asks for the model's.",
                   "\n  Set chat_template to a Jinja file, chatml, llama3, chatglm2 or none.");
  }
  if (name != "none") {
    ASSIGN_OR_RETURN(tools.format,
                     parse_chat_template(name == "model" ? options.text.spare_template : name));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TextTools> TextTools::load(const DataOptions& options) {
  TextTools tools;
  ASSIGN_OR_RETURN(tools.path, options.find_tokenizer());
  const JsonBesideModel role = options.text.rules == 1 ? JsonBesideModel::kAddsTokensOnly
                                                       : JsonBesideModel::kAsInTransformers;
  ASSIGN_OR_RETURN(tools.tokenizer, load_any_tokenizer(tools.path, options.model_type, role));
  RETURN_IF_ERROR(choose_end_of_sequence(options.text.eos_token, tools));
  RETURN_IF_ERROR(choose_template(options, tools));
  tools.builtin = std::make_unique<BuiltinTemplate>(tools.format, *tools.tokenizer);
  tools.plain = std::make_unique<BuiltinTemplate>(ChatTemplate::kNone, *tools.tokenizer);
  return tools;
}

bool is_template_name(const std::string& name) {
  return name == "model" || name == "none" || parse_chat_template(name).ok();
}

}  // namespace lockstep
