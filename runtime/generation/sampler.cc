#include "runtime/generation/sampler.h"

#include <mutex>

#include "runtime/data/fingerprint.h"
#include "runtime/generation/scheduler.h"

namespace lockstep {

absl::Status Sampler::add_replies(Concert concert, std::span<Row> rows, int64_t count) {
  const SamplerShape& shape = program_.sampler.value();
  std::vector<ReplyGroup*> groups;
  std::vector<ReplyRequest> requests;
  for (Row& row : rows) {
    for (ReplyGroup& group : row.groups) {
      std::vector<int32_t>& prompt = group.prompt;
      prompt.erase(prompt.begin(), prompt.end() - std::min(std::ssize(prompt), shape.prompt_room));
      Fingerprint fingerprint;
      fingerprint.add_list(prompt);
      const std::string name =
          absl::StrCat(occasion_, " ", fingerprint.value(), " ", repeats_[fingerprint.value()]++);
      groups.push_back(&group);
      requests.push_back({prompt, RandomStream(program_.job.seed, name)});
    }
  }
  std::vector<std::vector<Reply>> replies;
  std::once_flag first_to_end;
  RETURN_IF_ERROR(concert([&](Rank& rank) -> absl::Status {
    ReplyScheduler scheduler(shape, program_.layout.data, requests, count, stop_ids_);
    while (scheduler.plan_step()) {
      ASSIGN_OR_RETURN(
          const std::vector<PairOfFloats> drawn, rank.engine->sample([&](int64_t index) {
            return scheduler.micro_batch(program_.layout.data_index_of(rank.index), index);
          }));
      RETURN_IF_ERROR(scheduler.take(drawn));
    }
    std::call_once(first_to_end, [&] { replies = std::move(scheduler.replies); });
    return absl::OkStatus();
  }));
  for (size_t index = 0; index < groups.size(); ++index) {
    groups[index]->replies = std::move(replies[index]);
  }
  return absl::OkStatus();
}

void number_records(std::span<Row> rows) {
  int64_t next = 0;
  for (Row& row : rows) {
    for (ReplyGroup& group : row.groups) {
      group.first_record = std::exchange(next, next + group.reply_tokens());
    }
  }
}

}  // namespace lockstep
