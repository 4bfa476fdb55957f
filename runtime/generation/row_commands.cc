#include "runtime/generation/row_commands.h"

#include <chrono>
#include <numeric>

#include "absl/strings/str_format.h"

#include "runtime/data/fields.h"
#include "runtime/data/progress.h"
#include "runtime/engine/batch.h"
#include "runtime/generation/reply_text.h"
#include "runtime/generation/sampler.h"
#include "runtime/io/descriptor.h"
#include "runtime/sources/job_text.h"
#include "runtime/transport/processes.h"
#include "runtime/weights/weights.h"

namespace lockstep {
namespace {

// Slots stand idle only while a batch's last replies end.
constexpr int64_t kRepliesASlot = 64;

// Under a launcher only the first process writes.
class OutputLines {
 public:
  absl::Status open(const std::filesystem::path& path) {
    return Processes::current().on_first([&]() -> absl::Status {
      std::error_code ignored;
      std::filesystem::create_directories(path.parent_path(), ignored);
      absl::StatusOr<std::unique_ptr<PendingFile>> file = PendingFile::create(path);
      RETURN_IF_ERROR(file.ok() ? absl::OkStatus() : refusal(file.status().message()));
      file_ = *std::move(file);
      return absl::OkStatus();
    });
  }

  // The group's record, with `fields` added. It has one reply.
  absl::Status add(const ReplyGroup& group, const Json& fields) {
    if (!std::ranges::all_of(group.replies.front().log_probs,
                             [](float value) { return std::isfinite(value); })) {
      return failure(
          group.place,
          ": a log-probability is not finite.\n  Check the weights, or use bf16 in place of fp16.");
    }
    tokens_ += group.reply_tokens();
    Json line = Json::parse(group.record);
    line.update(fields);
    const std::string text = line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
    return file_ ? file_->write_at(std::exchange(size_, size_ + std::ssize(text)), text.data(),
                                   std::ssize(text))
                 : absl::OkStatus();
  }

  absl::Status commit() {
    return Processes::current().on_first([&] { return file_->commit(); });
  }

  int64_t tokens() const { return tokens_; }

 private:
  std::unique_ptr<PendingFile> file_;
  int64_t size_ = 0;
  int64_t tokens_ = 0;
};

using BatchWork = absl::FunctionRef<absl::Status(Cluster&, std::vector<Row>&, OutputLines&)>;

// Hands over `size` rows at a time. The last batch is filled up with empty ones.
absl::Status work_through(const Program& program, const Dataset& dataset, int64_t size,
                          const RowFiles& files, std::ostream& log, BatchWork work) {
  RETURN_IF_ERROR(
      Processes::current().check_same({{"its rows", absl::StrCat(dataset.fingerprint())}}));
  OutputLines output;
  RETURN_IF_ERROR(output.open(files.output));
  ASSIGN_OR_RETURN(Cluster cluster, Cluster::start(program));
  RETURN_IF_ERROR(initialize_weights(program, cluster, /*stays_tied=*/false, log));
  RETURN_IF_ERROR(clear_padding_rows(program, cluster));
  const auto start = std::chrono::steady_clock::now();
  for (int64_t first = 0; first < dataset.size(); first += size) {
    std::vector<int64_t> indices(size, -1);
    std::iota(indices.begin(), indices.begin() + std::min(size, dataset.size() - first), first);
    ASSIGN_OR_RETURN(std::vector<Row> rows, read_rows(dataset, indices));
    RETURN_IF_ERROR(work(cluster, rows, output));
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  RETURN_IF_ERROR(output.commit());
  log << absl::StrFormat("Wrote %s: %s with %s of replies, in %.3f s.\n", files.output.string(),
                         counted(dataset.size(), "row"), counted(output.tokens(), "token"),
                         time.count());
  return absl::OkStatus();
}

absl::Status check_can_be_scored(const Record& record, const Program& program) {
  RETURN_IF_ERROR(require_fields(record, {"prompt_ids", "completion_ids"},
                                 "A row to score has prompt_ids and completion_ids."));
  ASSIGN_OR_RETURN(const TokenIds prompt, read_token_ids(record, "prompt_ids", program.vocabulary));
  ASSIGN_OR_RETURN(const TokenIds reply,
                   read_token_ids(record, "completion_ids", program.vocabulary));
  const SamplingKeys job = program.job;
  if (const int64_t positions = std::ssize(prompt) + std::ssize(reply) - 1;
      positions > job.longest_sequence()) {
    return refusal(record.place, ": the row takes ", positions, " positions, and the job has ",
                   job.longest_sequence(), ".\n  Raise ",
                   job.row_form == RowForm::kGroups ? "max_completion_length" : "max_seq_len", ".");
  }
  return absl::OkStatus();
}

absl::Status score_batch(const Program& program, Cluster& cluster, std::vector<Row>& rows,
                         OutputLines& output) {
  for (Row& row : rows) {
    for (ReplyGroup& group : row.groups) {
      ASSIGN_OR_RETURN(group.replies.emplace_back().ids,
                       read_token_ids({Json::parse(group.record), group.place}, "completion_ids",
                                      program.vocabulary));
    }
  }
  number_records(rows);
  const StepCounts counts = count_step(rows);
  std::vector<PairOfFloats> recorded;
  RETURN_IF_ERROR(cluster.in_concert([&](Rank& rank) -> absl::Status {
    ASSIGN_OR_RETURN(std::vector<PairOfFloats> own, rank.engine->score([&](int64_t index) {
      return micro_batch_of(program, rows, counts, rank.index, index);
    }));
    if (&rank == &cluster.first()) {
      recorded = std::move(own);
    }
    return absl::OkStatus();
  }));
  for (Row& row : rows) {
    for (ReplyGroup& group : row.groups) {
      std::vector<float>& log_probs = group.replies.front().log_probs;
      for (int64_t index = 0; index < group.reply_tokens(); ++index) {
        log_probs.push_back(recorded.at(group.first_record + index)[0]);
      }
      RETURN_IF_ERROR(output.add(group, {{"logprobs", log_probs}}));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status generate_rows(const Program& program, const RowFiles& files, std::ostream& log) {
  std::string notes;
  ASSIGN_OR_RETURN(DataOptions options, data_options_of(program, notes));
  const SamplerShape& shape = program.sampler.value();
  options.prompt_limit = shape.prompt_room;
  ASSIGN_OR_RETURN(const auto prompts, load_prompt_dataset(source_of_file(files.rows), options));
  ASSIGN_OR_RETURN(const ReplyText text, ReplyText::load(program, options));
  log << notes << prompts->report() << "\n";
  Sampler sampler(program, text.stop_ids(), "generation");
  const auto answer = [&](Cluster& cluster, std::vector<Row>& rows, OutputLines& output) {
    RETURN_IF_ERROR(sampler.add_replies(std::bind_front(&Cluster::in_concert, &cluster), rows, 1));
    for (const Row& row : rows) {
      for (const ReplyGroup& group : row.groups) {
        RETURN_IF_ERROR(output.add(group, text.describe(group, group.replies.front())));
      }
    }
    return absl::OkStatus();
  };
  const int64_t size =
      std::min(kRepliesASlot * shape.replies * program.layout.data, prompts->size());
  return work_through(program, *prompts, size, files, log, answer);
}

absl::Status score_rows(const Program& program, const RowFiles& files, std::ostream& log) {
  const DataOptions options = {.vocabulary_size = program.vocabulary, .prompt_limit = INT32_MAX};
  RETURN_IF_ERROR(for_each_row(source_of_file(files.rows), [&](const Record& record) {
    return check_can_be_scored(record, program);
  }));
  ASSIGN_OR_RETURN(const auto rows, load_prompt_dataset(source_of_file(files.rows), options));
  return work_through(program, *rows, program.layout.global_batch(), files, log,
                      std::bind_front(score_batch, std::cref(program)));
}

}  // namespace lockstep
