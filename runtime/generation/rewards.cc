#include "runtime/generation/rewards.h"

#include <cmath>

#include "absl/strings/str_join.h"

#include "runtime/io/file.h"
#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

constexpr double kDeviationFloor = 1e-4;

void set_advantages(std::vector<Reply>& replies) {
  const auto count = static_cast<double>(replies.size());
  double total = 0;
  for (const Reply& reply : replies) {
    total += reply.reward;
  }
  double squares = 0;
  for (const Reply& reply : replies) {
    squares += std::pow(reply.reward - total / count, 2);
  }
  for (Reply& reply : replies) {
    reply.advantage =
        (reply.reward - total / count) / (std::sqrt(squares / (count - 1)) + kDeviationFloor);
  }
}

// Of each reply.
std::vector<const ReplyGroup*> owners_of(std::span<ReplyGroup* const> groups) {
  std::vector<const ReplyGroup*> owners;
  for (const ReplyGroup* group : groups) {
    owners.insert(owners.end(), group->replies.size(), group);
  }
  return owners;
}

}  // namespace

absl::StatusOr<Rewards::Function> Rewards::find(const RewardKeys& job, const std::string& given) {
  std::vector<std::string> names;
  for (const BuiltInReward& reward : built_in_rewards()) {
    if (given == reward.name) {
      return Function{.given = given, .name = given, .built_in = &reward};
    }
    names.emplace_back(reward.name);
  }
  const size_t colon = given.rfind(':');
  if (colon == std::string::npos) {
    return refusal(job.settings.cite("reward_funcs"), ": ", excerpt(given),
                   " is not a reward that this version has.\n  Write FILE.py:FUNCTION, or one of: ",
                   absl::StrJoin(names, ", "), ".");
  }
  const std::optional<std::filesystem::path> file = find_input(job, given.substr(0, colon));
  if (!file || !is_file(*file)) {
    return refusal(job.settings.cite("reward_funcs"), ": there is no file ",
                   excerpt(given.substr(0, colon)), ". ", describe_search(job),
                   "\n  Correct its path.");
  }
  return Function{.given = given, .name = given.substr(colon + 1), .file = file->string()};
}

absl::StatusOr<Rewards> Rewards::load(const RewardKeys& job, const ReplyText& text) {
  Rewards rewards(text, job.reward_timeout);
  for (const std::string& given : job.reward_funcs) {
    ASSIGN_OR_RETURN(Function function, find(job, given));
    if (function.built_in != nullptr && !text.status().ok()) {
      return refusal("the reward ", given, " reads text, and there is no tokenizer. ",
                     text.status().message());
    }
    function.weight =
        job.reward_weights.empty() ? 1 : job.reward_weights.at(rewards.functions_.size());
    if (std::ranges::count(rewards.functions_, function.name, &Function::name) != 0) {
      function.name = given;
    }
    rewards.functions_.push_back(std::move(function));
  }
  RETURN_IF_ERROR(Processes::current().on_first([&] { return rewards.start_python(); }));
  return rewards;
}

absl::Status Rewards::start_python() {
  worker_.reset();
  for (const Function& function : functions_) {
    if (function.built_in != nullptr) {
      continue;
    }
    if (!worker_) {
      ASSIGN_OR_RETURN(worker_, PythonWorker::start("rewards", "a reward function"));
    }
    // Imports may take far longer than a call.
    const double seconds = std::max(seconds_, Job().reward_timeout);
    const std::string name = function.given.substr(function.given.rfind(':') + 1);
    RETURN_IF_ERROR(worker_
                        ->call("load",
                               {{"key", function.given}, {"file", function.file}, {"name", name}},
                               seconds)
                        .status());
  }
  return absl::OkStatus();
}

absl::Status Rewards::check(const Dataset& prompts) const {
  const auto reader = std::ranges::find_if(functions_, [](const Function& function) {
    return function.built_in != nullptr && function.built_in->needs_answer;
  });
  for (int64_t index = 0; reader != functions_.end() && index < prompts.size(); ++index) {
    ASSIGN_OR_RETURN(const Row row, prompts.row(index));
    if (!expected_answer(Json::parse(row.groups.front().record))) {
      return refusal(row.groups.front().place, ": the row has no answer for the reward ",
                     reader->name,
                     ".\n  Give it answer, solution or ground_truth, as a text or a number.");
    }
  }
  return absl::OkStatus();
}

// A list for each argument, with an entry for each reply.
Json Rewards::columns_of(std::span<ReplyGroup* const> groups) const {
  Json columns = Json::object();
  size_t index = 0;
  for (const ReplyGroup* group : groups) {
    Json fields = Json::parse(group->record);
    const Json prompt = member(fields, "prompt");
    fields.erase("prompt");
    fields["prompts"] = prompt.is_null() ? text_->decode(group->prompt) : prompt;
    for (const Reply& reply : group->replies) {
      const Json text = text_->decode(reply.ids);
      fields["completions"] =
          prompt.is_structured() ? Json::array({{{"role", "assistant"}, {"content", text}}}) : text;
      fields["completion_ids"] = reply.ids;
      for (const auto& [key, value] : fields.items()) {
        columns[key][index] = value;
      }
      ++index;
    }
  }
  // A field that the last rows lack.
  for (Json& column : columns) {
    column.insert(column.end(), index - column.size(), Json());
  }
  return columns;
}

// The error is a clause that goes on from the function's name.
absl::StatusOr<Json> Rewards::call(const Function& function, std::span<ReplyGroup* const> groups,
                                   RunPosition position) {
  absl::StatusOr<Json> answer = worker_->call("call",
                                              {{"key", function.given},
                                               {"columns", columns_of(groups)},
                                               {"step", position.step},
                                               {"steps", position.steps}},
                                              seconds_);
  if (absl::IsDeadlineExceeded(answer.status())) {
    return failure("took longer than reward_timeout, which is ", seconds_, " s");
  }
  if (!answer.ok()) {
    return failure("ended its Python process");
  }
  if (const Json& fault = member(*answer, "fault"); fault.is_string()) {
    return failure(fault.get<std::string>());
  }
  return std::move((*answer)["values"]);
}

// A function gets all replies at once, as in TRL. To find the row, it now gets a group at a time.
absl::Status Rewards::blame(const Function& function, std::span<ReplyGroup* const> groups,
                            RunPosition position, absl::Status error) {
  std::string place = groups.size() == 1 ? groups.front()->place : "";
  RETURN_IF_ERROR(place.empty() ? start_python() : absl::OkStatus());
  for (size_t index = 0; place.empty() && index < groups.size(); ++index) {
    if (const absl::Status own = call(function, groups.subspan(index, 1), position).status();
        !own.ok()) {
      error = own;
      place = groups[index]->place;
    }
  }
  return failure(place.empty()
                     ? absl::StrCat("on the ", groups.size(), " rows from ", groups.front()->place,
                                    ", though on none of them alone,")
                     : place + ":",
                 " the reward ", function.given, " ", error.message(),
                 ".\n  Correct the function, or the row.");
}

absl::StatusOr<Rewards::Values> Rewards::values_of(const Function& function,
                                                   std::span<ReplyGroup* const> groups,
                                                   RunPosition position) {
  Values values;
  if (function.built_in != nullptr) {
    for (const ReplyGroup* group : groups) {
      const std::string answer = expected_answer(Json::parse(group->record)).value_or("");
      for (const Reply& reply : group->replies) {
        values.emplace_back(function.built_in->of(text_->decode(reply.ids), answer));
      }
    }
    return values;
  }
  const absl::StatusOr<Json> given = call(function, groups, position);
  RETURN_IF_ERROR(given.ok() ? absl::OkStatus()
                             : blame(function, groups, position, given.status()));
  const std::vector<const ReplyGroup*> owners = owners_of(groups);
  for (const Json& value : *given) {
    if (value.is_string()) {
      return failure(owners.at(values.size())->place, ": the reward ", function.given, " gives ",
                     value.get<std::string>(),
                     ", which is not a finite number.\n  Correct the function, or let it give None "
                     "for this row.");
    }
    values.push_back(value.is_null() ? std::nullopt : std::optional(value.get<double>()));
  }
  return values;
}

// Gives JSON, for the other processes: the sum for each reply, and the metrics.
absl::StatusOr<std::string> Rewards::judge_here(std::span<ReplyGroup* const> groups,
                                                RunPosition position) {
  const std::vector<const ReplyGroup*> owners = owners_of(groups);
  std::vector<double> sums(owners.size());
  Json metrics = Json::object();
  for (const Function& function : functions_) {
    ASSIGN_OR_RETURN(const Values values, values_of(function, groups, position));
    double total = 0;
    for (size_t index = 0; index < sums.size(); ++index) {
      total += values.at(index).value_or(0);
      sums[index] += function.weight * values[index].value_or(0);
      // Its square must be finite too.
      if (!(std::abs(sums[index]) < 1e150)) {
        return failure(owners[index]->place, ": the reward ", function.given,
                       " is too large.\n  Scale it down.");
      }
    }
    if (const auto count =
            std::ranges::count_if(values, [](const auto& value) { return value.has_value(); });
        count > 0) {
      metrics["rewards/" + function.name] = total / static_cast<double>(count);
    }
  }
  return Json{{"sums", sums}, {"metrics", metrics}}.dump(-1, ' ', false,
                                                         Json::error_handler_t::replace);
}

absl::StatusOr<Json> Rewards::judge(std::span<ReplyGroup* const> groups, RunPosition position) {
  Processes& processes = Processes::current();
  ASSIGN_OR_RETURN(
      const std::vector<std::string> shared,
      processes.share_patiently(processes.index() == 0 ? judge_here(groups, position) : ""));
  const Json verdict = Json::parse(shared.front());
  auto sum = verdict["sums"].begin();
  for (ReplyGroup* group : groups) {
    for (Reply& reply : group->replies) {
      reply.reward = *sum++;
    }
    set_advantages(group->replies);
  }
  return verdict["metrics"];
}

}  // namespace lockstep
