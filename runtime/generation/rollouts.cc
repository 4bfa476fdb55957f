#include "runtime/generation/rollouts.h"

#include <cmath>

#include "common/step_names.h"
#include "runtime/job/generation_keys.h"

namespace lockstep {
namespace {

template <typename AnyRow>
auto groups_of(std::span<AnyRow> rows) {
  std::vector<decltype(rows.front().groups.data())> groups;
  for (AnyRow& row : rows) {
    for (auto& group : row.groups) {
      groups.push_back(&group);
    }
  }
  return groups;
}

// JSON has null for a float that is not finite.
Reply reply_from(const Json& stored) {
  Reply reply = {.ids = stored.at(0), .reward = stored.at(2), .advantage = stored.at(3)};
  for (const Json& value : stored.at(1)) {
    reply.log_probs.push_back(value.is_null() ? NAN : value.get<float>());
  }
  return reply;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Rollouts>> Rollouts::load(const Program& program,
                                                         const JobData& data) {
  if (!program.sampler) {
    return nullptr;
  }
  ASSIGN_OR_RETURN(ReplyText text, ReplyText::load(program, data.options));
  auto rollouts = std::make_unique<Rollouts>(program, std::move(text));
  if (program.job.row_form() != RowForm::kGroups) {
    return rollouts;
  }
  RETURN_IF_ERROR(check_trains_on_groups(program.job));
  ASSIGN_OR_RETURN(Rewards rewards, Rewards::load(program.job, rollouts->text_));
  for (const Dataset* part : {data.train.get(), data.evaluation.get(), data.test.get()}) {
    RETURN_IF_ERROR(part != nullptr ? rewards.check(*part) : absl::OkStatus());
  }
  rollouts->rewards_ = std::move(rewards);
  return rollouts;
}

absl::Status Rollouts::sample(Concert concert, std::span<Row> rows,
                              const std::string& occasion) const {
  return Sampler(program_, text_.stop_ids(), occasion)
      .add_replies(concert, rows, program_.job.group<SamplingKeys>().replies_a_prompt());
}

absl::StatusOr<Json> Rollouts::judge(std::span<Row> rows, RunPosition position) {
  return rewards_.value().judge(groups_of(rows), position);
}

std::vector<Json> Rollouts::describe(std::span<const Row> rows, int64_t step) const {
  std::vector<Json> lines;
  for (int64_t number = 0; const ReplyGroup* group : groups_of(rows)) {
    for (const Reply& reply : group->replies) {
      Json& line = lines.emplace_back(Json{{"step", step}, {"group", number}});
      line.update(text_.describe(*group, reply));
      if (rewards_) {
        line[step_names::kReward] = reply.reward;
      }
    }
    ++number;
  }
  return lines;
}

Json reply_metrics(std::span<const Row> rows) {
  double count = 0;
  double rewards = 0;
  double tokens = 0;
  for (const ReplyGroup* group : groups_of(rows)) {
    for (const Reply& reply : group->replies) {
      count += 1;
      rewards += reply.reward;
      tokens += static_cast<double>(reply.ids.size());
    }
  }
  return {{step_names::kReward, rewards / count}, {step_names::kReplyLength, tokens / count}};
}

double sampler_gap(std::span<const Row> rows, std::span<const PairOfFloats> recorded) {
  double gap = 0;
  for (const ReplyGroup* group : groups_of(rows)) {
    int64_t place = group->first_record;
    for (const Reply& reply : group->replies) {
      for (const double sampled : reply.log_probs) {
        const double own =
            place < std::ssize(recorded) ? std::abs(recorded[place++][0] - sampled) : NAN;
        gap = own > gap || std::isnan(own) ? own : gap;
      }
    }
  }
  return gap;
}

std::string store_replies(std::span<const Row> rows) {
  Json stored = Json::array();
  for (const ReplyGroup* group : groups_of(rows)) {
    for (const Reply& reply : group->replies) {
      stored.push_back(Json::array({reply.ids, reply.log_probs, reply.reward, reply.advantage}));
    }
  }
  return stored.dump();
}

absl::Status restore_replies(const std::string& stored, const SamplingKeys& job,
                             std::span<Row> rows) {
  const std::vector<ReplyGroup*> groups = groups_of(rows);
  const Json replies = Json::parse(stored, nullptr, /*allow_exceptions=*/false);
  bool fits = replies.is_array() && std::ssize(replies) == std::ssize(groups) * job.num_generations;
  for (size_t index = 0; fits && index < replies.size(); ++index) {
    const Reply& reply =
        groups[index / job.num_generations]->replies.emplace_back(reply_from(replies[index]));
    fits = !reply.ids.empty() && std::ssize(reply.ids) <= job.max_completion_length &&
           reply.log_probs.size() == reply.ids.size();
  }
  return fits ? absl::OkStatus()
              : refusal(
                    "the checkpoint lies between two iterations on replies that do not fit this "
                    "job.\n",
                    "  Use its num_generations and max_completion_length.");
}

}  // namespace lockstep
