#include "runtime/sources/job_text.h"

#include "absl/strings/match.h"
#include "absl/time/civil_time.h"
#include "absl/time/clock.h"

#include "runtime/cpu/machine.h"
#include "runtime/data/prepared_cache.h"
#include "runtime/data/text_tools.h"
#include "runtime/io/file.h"
#include "runtime/job/model_source.h"
#include "runtime/text/model_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The format that LLaMA-Factory calls `default`.
constexpr char kHumanAndAssistant[] = R"(
{%- set speakers = {'system': 'System: ', 'user': 'Human: ', 'assistant': 'Assistant:'} %}
{%- for message in messages %}
  {%- if message.role not in speakers or message.tool_calls %}
    {{- raise_exception('The format `default` has no tools') }}
  {%- endif %}
  {{- speakers[message.role] + message.content + eos_token + '\n' }}
{%- endfor %}
{{- speakers.assistant if add_generation_prompt else '' }})";

absl::Status read_chat_template(const TextKeys& job, DataOptions& options) {
  const std::string& given = job.chat_template;
  options.chat_template = given;
  if (is_template_name(given)) {
    return absl::OkStatus();
  }
  if (absl::StrContains(given, "{{") || absl::StrContains(given, "{%")) {
    options.chat_template = "chat_template";
    options.text.template_source = given;
    return absl::OkStatus();
  }
  const std::optional<fs::path> file = find_input(job, given);
  if (!file || !is_file(*file)) {
    return refusal(job.settings.cite("chat_template"), " is neither a name nor a file. ",
                   describe_search(job),
                   "\n  Use model, chatml, llama3, chatglm2, none, or a Jinja file.");
  }
  options.chat_template = *file;
  ASSIGN_OR_RETURN(options.text.template_source, read_text_file(*file));
  if (!absl::StrContains(options.text.template_source, "messages") ||
      file->extension() == ".json") {
    return refusal(job.settings.cite("chat_template"), " is not a Jinja template that reads ",
                   "`messages`.\n  Name a file that holds only the template's text.");
  }
  return absl::OkStatus();
}

// LLaMA-Factory has its own copy of each family's template. The model's is the one met in use.
absl::Status follow_template_name(const TextKeys& job, DataOptions& options, std::string& notes) {
  const std::string& name = job.template_name;
  const std::string cited = job.settings.cite("template");
  if (!job.chat_template.empty()) {
    absl::StrAppend(&notes, "note: ", cited, " is not used, as chat_template wins over it.\n");
  } else if (name == "alpaca" || name == "vicuna") {
    return refusal(cited, " is a format of LLaMA-Factory's own, which this version lacks.\n  Set ",
                   "chat_template to a Jinja file, or to model, chatml or none.");
  } else if (name == "default") {
    options.chat_template = "template";
    options.text.template_source = kHumanAndAssistant;
  } else if (name == "empty") {
    options.chat_template = "none";
  } else if (name == "chatml" || name == "chatglm2") {
    options.chat_template = name;
  } else {
    options.chat_template = "model";
    const char* qwen = name == "qwen" ? "chatml" : "";
    options.text.spare_template = name == "llama3" ? "llama3" : qwen;
    absl::StrAppend(&notes, "note: ", cited, " is taken as the model's own chat template.\n");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> read_date(const TextKeys& job) {
  absl::CivilDay day = absl::ToCivilDay(absl::Now(), absl::LocalTimeZone());
  if (const std::string& given = job.chat_template_date;
      !given.empty() &&
      (!absl::ParseCivilTime(given, &day) || day.year() < 1000 || day.year() > 9999)) {
    return refusal(job.settings.cite("chat_template_date"),
                   " is not a date.\n  Write it as 2025-01-31.");
  }
  return absl::FormatCivilTime(day);
}

absl::StatusOr<TextOptions> text_options_of(const TextKeys& job) {
  const Json& variables = job.chat_template_kwargs;
  if (!variables.is_null() && !variables.is_object()) {
    return refusal(job.settings.cite("chat_template_kwargs"),
                   " is not an object.\n  Write it as {\"enable_thinking\": false}.");
  }
  if (job.mask_history && (job.train_on_prompt || !job.assistant_only_loss)) {
    return refusal(
        job.settings.cite("mask_history"), " labels only the last reply, but ",
        job.settings.cite(job.train_on_prompt ? "train_on_prompt" : "assistant_only_loss"),
        " labels every token.\n  Remove one of them.");
  }
  ASSIGN_OR_RETURN(std::string date, read_date(job));
  return TextOptions{.date = std::move(date),
                     .variables = variables.is_null() ? Json::object() : variables,
                     .default_system = job.default_system,
                     .eos_token = job.eos_token,
                     .text_field = job.dataset_text_field,
                     .labels_all_text = job.train_on_prompt,
                     .labels_all_messages = !job.assistant_only_loss,
                     .labels_prompts = !job.completion_only_loss,
                     .labels_last_reply = job.mask_history,
                     .names_text_field = job.settings.has("dataset_text_field")};
}

// A file that is not there is left so, unless it `is_needed`.
absl::Status edit_json(const fs::path& file, bool is_needed,
                       absl::FunctionRef<void(SortedJson&)> edit) {
  SortedJson object = SortedJson::object();
  if (is_file(file)) {
    ASSIGN_OR_RETURN(object, read_sorted_json(file));
  } else if (!is_needed) {
    return absl::OkStatus();
  }
  edit(object);
  return write_file(file, object.dump(2, ' ', false, SortedJson::error_handler_t::replace) + "\n");
}

absl::Status record_template(const std::string& source, const fs::path& folder) {
  RETURN_IF_ERROR(write_file(folder / "chat_template.jinja", source));
  // transformers would prefer it for conversations with tools.
  std::error_code ignored;
  fs::remove(folder / kToolTemplateFile, ignored);
  return edit_json(folder / "tokenizer_config.json", false, [&](SortedJson& config) {
    if (config.contains("chat_template")) {
      config["chat_template"] = source;
    }
  });
}

absl::Status record_end_of_sequence(const std::string& token, int32_t id, const fs::path& folder) {
  const auto name_it = [&](SortedJson& config) { config["eos_token"] = token; };
  RETURN_IF_ERROR(edit_json(folder / "tokenizer_config.json", true, name_it));
  RETURN_IF_ERROR(edit_json(folder / "special_tokens_map.json", false, name_it));
  return edit_json(folder / "generation_config.json", true, [&](SortedJson& config) {
    SortedJson ends = {id};
    for (const SortedJson& other : member(config, "eos_token_id")) {
      if (other != id) {
        ends.push_back(other);
      }
    }
    config["eos_token_id"] = ends;
  });
}

}  // namespace

absl::StatusOr<DataOptions> data_options_of(const Program& program, std::string& notes) {
  const KeyGroups<RowKeys, TextKeys, DeviceKeys> job = program.job;
  const Packing packed = job.greedy_zero_padding ? Packing::kGreedy : Packing::kInOrder;
  DataOptions options = {
      .find_tokenizer = [&] { return find_model(program.job, ModelPart::kTokenizer); },
      .model_type = program.model_config.value("model_type", ""),
      .vocabulary_size = program.vocabulary,
      .row_length = job.max_seq_len,
      .prompt_limit = job.max_prompt_len,
      .packing = job.zero_padding ? packed : Packing::kNone,
      .threads = job.threads > 0 ? static_cast<int>(job.threads) : cpu::available_cores(),
      .cache_folder = default_cache_folder(),
      .overwrites_cache = program.job.overwrite_cache};
  ASSIGN_OR_RETURN(options.text, text_options_of(job));
  RETURN_IF_ERROR(read_chat_template(job, options));
  if (!job.template_name.empty() && job.row_form != RowForm::kWindows) {
    RETURN_IF_ERROR(follow_template_name(job, options, notes));
  }
  return options;
}

absl::Status record_text_settings(const DataOptions& options, const fs::path& folder) {
  if (!options.text.template_source.empty()) {
    RETURN_IF_ERROR(record_template(options.text.template_source, folder));
  }
  const bool is_plain = options.chat_template == "none";
  const bool may_be_built_in =
      is_plain || !options.text.spare_template.empty() ||
      parse_chat_template(options.chat_template).value_or(ChatTemplate::kNone) !=
          ChatTemplate::kNone;
  if (!may_be_built_in && options.text.eos_token.empty()) {
    return absl::OkStatus();
  }
  const absl::StatusOr<TextTools> loaded = TextTools::load(options);
  if (!loaded.ok()) {
    // Rows of ids need no tokenizer, and without one there is nothing to carry a template.
    return options.text.eos_token.empty() ? absl::OkStatus() : loaded.status();
  }
  const TextTools& tools = *loaded;
  if (is_plain || tools.format != ChatTemplate::kNone) {
    RETURN_IF_ERROR(record_template(tools.builtin->source(), folder));
  }
  return options.text.eos_token.empty()
             ? absl::OkStatus()
             : record_end_of_sequence(options.text.eos_token, tools.special.end_of_sequence,
                                      folder);
}

}  // namespace lockstep
