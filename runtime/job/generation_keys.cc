#include "runtime/job/generation_keys.h"

#include "runtime/job/key_table.h"
#include "runtime/job/values.h"

namespace lockstep {
namespace {

constexpr int64_t kLongestRow = 1 << 22;

// Null if any value will do.
std::optional<Json> neutral_value_of(const std::string& key) {
  if (key == "repetition_penalty" || key.ends_with("num_beams")) {
    return 1;
  }
  if (key == "min_p" || (key.ends_with("_penalty") && key != "length_penalty")) {
    return 0;
  }
  if (key == "skip_special_tokens") {
    return true;
  }
  return key.starts_with("generation_") ? std::optional(Json::object()) : std::nullopt;
}

absl::Status check_has_no_group_keys(const LossKeys& job) {
  for (const std::string& key : group_key_names()) {
    if (job.settings.has(key)) {
      return refusal(job.settings.cite(key), " is for GRPO, and this job is ", job.task,
                     ".\n  Remove the key, or set task to grpo.");
    }
  }
  return absl::OkStatus();
}

// A given max_seq_len bounds a prompt with one reply.
absl::Status settle_lengths(Job& job) {
  const Settings& settings = job.settings;
  const int64_t room = job.max_seq_len - job.max_completion_length;
  if (settings.has("max_seq_len") && job.max_prompt_len > room) {
    if (room < 1 || settings.has("max_prompt_len")) {
      return refusal(settings.cite("max_seq_len"), " does not hold a prompt of ",
                     job.max_prompt_len, " tokens and a reply of ", job.max_completion_length,
                     ".\n  Raise it, or lower max_prompt_len or max_completion_length.");
    }
    job.max_prompt_len = room;
  }
  job.max_seq_len = job.max_prompt_len + job.num_generations * job.max_completion_length;
  if (job.max_seq_len > kLongestRow) {
    return refusal(settings.cite("max_completion_length"), " makes a group of ", job.max_seq_len,
                   " tokens, and the limit is ", kLongestRow,
                   ".\n  Lower it, max_prompt_len or num_generations.");
  }
  return absl::OkStatus();
}

}  // namespace

bool asks_for_generation(const Settings& settings) {
  const auto value_of = [&](const char* key) {
    return settings.has(key) ? settings.by_key.at(key).value : Json();
  };
  const Json task = value_of("task");
  const bool has_groups = task.is_string() ? task_named(task).row_form == RowForm::kGroups
                                           : settings.has("reward_funcs");
  return has_groups || as_boolean(value_of("eval_with_do_generation")) == true;
}

absl::Status check_unused_generation_key(const std::string& key, const Settings& settings) {
  const Setting& setting = settings.by_key.at(key);
  // In TRL's DPO, this key cuts the replies of the data.
  if (setting.spelling == "max_completion_length") {
    return refusal(settings.cite(key), " asks for a limit on replies alone, which this version ",
                   "lacks.\n  Remove the key. It counts only in a job that samples.");
  }
  const std::optional<Json> neutral = neutral_value_of(key);
  if (asks_for_generation(settings) && neutral && !agree(setting.value, *neutral)) {
    return refusal(settings.cite(key), " asks for a way of sampling which this version lacks.\n",
                   "  Remove the key. Sampling has temperature, top_k and top_p.");
  }
  return absl::OkStatus();
}

absl::Status settle_groups(Job& job) {
  const Settings& settings = job.settings;
  if (job.row_form() != RowForm::kGroups) {
    return check_has_no_group_keys(job);
  }
  job.beta = settings.has("beta") ? job.beta : 0;
  if (job.reference_free && job.beta != 0 && task_named(job.task).has_reference) {
    return refusal(settings.cite("beta"), " weighs the distance from a reference, but ",
                   "reference_free is set.\n  Remove one of the two.");
  }
  job.reference_free |= job.beta == 0 && is_built_in_task(job.task);
  job.epsilon_high = settings.has("epsilon_high") ? job.epsilon_high : job.epsilon;
  // That is TRL's name for the mean over all of a step's tokens.
  if (settings.has("loss_type") && std::exchange(job.loss_type, Job().loss_type) != "dapo") {
    return refusal(settings.cite("loss_type"), " asks for a variant of GRPO's loss, which this ",
                   "version lacks.\n  Remove the key, or set it to \"dapo\".");
  }
  if (job.zero_padding) {
    return refusal(settings.cite("zero_padding"), " packs examples, but each row here is one ",
                   "prompt with its replies.\n  Remove the key.");
  }
  return settle_lengths(job);
}

absl::Status check_trains_on_groups(const KeyGroups<SamplingKeys, RewardKeys>& job) {
  const Settings& settings = job.settings;
  if (job.num_generations < 2) {
    return refusal(settings.cite("num_generations"),
                   " leaves a reply none to be compared with.\n  Set it to 2 or more.");
  }
  if (job.is_greedy()) {
    const char* key = job.top_k == 1 ? "top_k" : "temperature";
    return refusal(settings.cite(job.do_sample ? key : "do_sample"),
                   " makes all replies to a prompt the same, so nothing is learned.\n",
                   "  Remove the key.");
  }
  if (job.reward_funcs.empty()) {
    return refusal(settings.cite("reward_funcs"), " is missing.\n  Set it to a list such as ",
                   R"(["exact_answer", "rewards.py:my_reward"].)");
  }
  if (!job.reward_weights.empty() && job.reward_weights.size() != job.reward_funcs.size()) {
    return refusal(settings.cite("reward_weights"), " does not have one weight for each of the ",
                   job.reward_funcs.size(), " reward_funcs.\n  Give as many, or remove the key.");
  }
  return absl::OkStatus();
}

}  // namespace lockstep
