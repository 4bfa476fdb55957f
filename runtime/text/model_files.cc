#include "runtime/text/model_files.h"

#include "runtime/io/file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

void add_template(const SortedJson& use, const SortedJson& source, JinjaSources& sources) {
  if ((use == "default" || use == "tool_use") && source.is_string() &&
      !source.get_ref<const std::string&>().empty()) {
    sources.by_use[use.get<std::string>()] = source.get<std::string>();
  }
}

}  // namespace

fs::path tokenizer_folder(const fs::path& tokenizer) {
  std::error_code ignored;
  return fs::is_directory(tokenizer, ignored) ? tokenizer : tokenizer.parent_path();
}

absl::StatusOr<SortedJson> read_if_present(const fs::path& path) {
  if (!is_file(path)) {
    return SortedJson::object();
  }
  return read_sorted_json(path);
}

absl::StatusOr<JinjaSources> read_model_templates(const fs::path& tokenizer) {
  const fs::path folder = tokenizer_folder(tokenizer);
  if (const fs::path file = folder / "chat_template.jinja"; is_file(file)) {
    JinjaSources sources{.name = file};
    ASSIGN_OR_RETURN(sources.by_use["default"], read_text_file(file));
    if (const fs::path more = folder / kToolTemplateFile; is_file(more)) {
      ASSIGN_OR_RETURN(sources.by_use["tool_use"], read_text_file(more));
    }
    return sources;
  }
  JinjaSources sources{.name = folder / "tokenizer_config.json"};
  ASSIGN_OR_RETURN(const SortedJson config, read_if_present(sources.name));
  const SortedJson& templates = member(config, "chat_template");
  add_template("default", templates, sources);
  for (const SortedJson& named : templates.is_array() ? templates : SortedJson::array()) {
    add_template(member(named, "name"), member(named, "template"), sources);
  }
  if (!templates.empty() && !templates.is_string() && !sources.by_use.contains("default")) {
    return refusal(
        sources.name, ": chat_template is ", excerpt(templates),
        ", which has no default template.\n  Set the job's chat_template to a Jinja file.");
  }
  return sources;
}

absl::StatusOr<Json> read_token_names(const fs::path& tokenizer) {
  const fs::path folder = tokenizer_folder(tokenizer);
  ASSIGN_OR_RETURN(const SortedJson config, read_if_present(folder / "tokenizer_config.json"));
  ASSIGN_OR_RETURN(const SortedJson map, read_if_present(folder / "special_tokens_map.json"));
  // As in transformers, the map wins only over a configuration of the old kind.
  const bool is_new = config.contains("added_tokens_decoder");
  Json names = Json::object();
  for (const SortedJson* source : {is_new ? &map : &config, is_new ? &config : &map}) {
    for (const auto& [key, token] : source->items()) {
      const SortedJson& content = token.is_object() ? member(token, "content") : token;
      if (key.ends_with("_token") && content.is_string()) {
        names[key] = content.get<std::string>();
      }
    }
  }
  return names;
}

}  // namespace lockstep
