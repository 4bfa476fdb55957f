#include "compiler/planner/ranking_text.h"

#include "absl/strings/str_format.h"

#include "runtime/job/values.h"

namespace lockstep::planner {
namespace {

struct Part {
  double StepTime::* seconds;
  const char* key;
  const char* heading;
  const char* excess;
};

constexpr Part kParts[] = {
    {&StepTime::compute, "compute_seconds", "Compute", "computes longer"},
    {&StepTime::communication, "communication_seconds", "Traffic", "hides less of its traffic"},
    {&StepTime::waiting, "waiting_seconds", "Waiting", "waits longer"},
    {&StepTime::update, "update_seconds", "Update", "has a longer update"}};

std::string against_the_best(const Advice& advice, const Finalist& other) {
  const Finalist& best = advice.ranking.finalists.front();
  if (!other.fits) {
    return "needs " + format_bytes(std::ranges::max(other.excess)) + " too much";
  }
  const double loss = other.time.total() / best.time.total() - 1;
  if (loss < 0.0005) {
    return &other == &best ? "" : "is as fast";
  }
  if (2 * (other.time.sampling - best.time.sampling) > other.time.total() - best.time.total()) {
    return absl::StrFormat("samples longer (+%.1f%%)", 100 * loss);
  }
  const Part worst = std::ranges::max(kParts, {}, [&](const Part& part) {
    return other.time.*part.seconds - best.time.*part.seconds;
  });
  return absl::StrFormat("%s (+%.1f%%)", worst.excess, 100 * loss);
}

std::string describe_nccl(const Finalist& finalist) {
  return finalist.nccl_bytes > 0
             ? " NCCL takes an estimated " + format_bytes(finalist.nccl_bytes) + " more."
             : "";
}

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  // The layout is long, so it has a line of its own under each row.
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    absl::StrAppendFormat(&text, "%2s %9s %10s %8s %8s %8s %7s  %s", row[0], row[2], row[3], row[4],
                          row[5], row[6], row[7], row[8]);
    text.erase(text.find_last_not_of(' ') + 1);
    absl::StrAppend(&text, "\n", &row == &rows.front() ? "" : "     " + row[1] + "\n");
  }
  return text;
}

}  // namespace

std::string format_seconds(double seconds) {
  return seconds < 1 ? absl::StrFormat("%.3g ms", 1000 * seconds)
                     : absl::StrFormat("%.2f s", seconds);
}

std::vector<std::vector<std::string>> ranking_rows(const Advice& advice) {
  std::vector<std::vector<std::string>> rows = {{"#", "Layout", "Step", "Peak"}};
  std::ranges::transform(kParts, std::back_inserter(rows[0]), &Part::heading);
  rows[0].emplace_back("Against the first, it");
  const std::span finalists = advice.ranking.finalists;
  for (const Finalist& finalist : finalists.first(std::min(finalists.size(), kTableRows))) {
    std::vector<std::string> row = {absl::StrCat(rows.size()), finalist.candidate.describe(),
                                    format_seconds(finalist.time.total()),
                                    format_bytes(peak_bytes(finalist.memory))};
    for (const Part& part : kParts) {
      row.push_back(
          absl::StrFormat("%.1f%%", 100 * finalist.time.*part.seconds / finalist.time.total()));
    }
    row.push_back(against_the_best(advice, finalist));
    rows.push_back(std::move(row));
  }
  return rows;
}

std::string describe_setting(const Advice& advice) {
  const KeyGroups<ModelKeys, LayoutKeys, RowKeys, NumericsKeys> job = advice.job;
  return absl::StrCat(
      job.model_name_or_path, " on ", job.devices, " device(s) of ", advice.hardware.name,
      ", with ", format_bytes(advice.limit), " for each: ", job.global_batch_size, " rows of ",
      job.max_seq_len, " a step, in ", job.numerics, " numerics.\n", "Of ",
      advice.ranking.candidates, " layout(s), ", advice.ranking.finalists.size(),
      " were compiled. Peaks are exact. Times are predictions, for ",
      advice.fill.is_sampled ? absl::StrFormat("rows that are %.0f%% full like the data's first.",
                                               100 * advice.fill.tokens)
                             : "full rows.");
}

std::string describe_shortfall(const Advice& advice) {
  const Finalist& leanest = advice.ranking.finalists.front();
  const MemoryUse fullest = std::ranges::max(leanest.memory, {}, &MemoryUse::total);
  std::string remedy =
      advice.searched_layout
          ? "More devices do not help with these keys and this batch. Remove layout keys"
          : "Set layout to auto, with more devices if need be";
  remedy += fullest.total - fullest.activations() < advice.limit ? ", or lower max_seq_len." : ".";
  if (advice.fewest_devices) {
    remedy = absl::StrCat("The fewest devices that would do are ", *advice.fewest_devices, ".");
  }
  return absl::StrCat(advice.searched_layout ? "no layout" : "no recomputation", " fits in ",
                      format_bytes(advice.limit), ". The smallest needs ",
                      format_bytes(std::ranges::max(leanest.excess)),
                      " more: ", leanest.candidate.describe(), ".\n  ", fullest.describe(), ".",
                      describe_nccl(leanest), "\n  ", remedy);
}

std::string describe_verdict(const Advice& advice) {
  const std::vector<Finalist>& finalists = advice.ranking.finalists;
  const Finalist& best = finalists.front();
  if (!best.fits) {
    return "N" + describe_shortfall(advice).substr(1);
  }
  std::string text = absl::StrFormat(
      "The first computes for %.0f%% of its step, in %.0f%% of the memory.",
      100 * best.time.compute / best.time.total(), 100.0 * peak_bytes(best.memory) / advice.limit);
  if (best.time.sampling > 0) {
    absl::StrAppendFormat(&text, " It samples for %.0f%%, if every reply has its full length.",
                          100 * best.time.sampling / best.time.total());
  }
  text += describe_nccl(best);
  const auto rival = std::ranges::find_if(finalists, [&](const Finalist& other) {
    return other.candidate.layout.degrees() != best.candidate.layout.degrees();
  });
  if (rival != finalists.end()) {
    absl::StrAppend(&text, " The best that was compiled with other degrees, number ",
                    rival - finalists.begin() + 1, ", ", against_the_best(advice, *rival), ".");
  }
  return text;
}

std::string to_text(const Advice& advice) {
  const Finalist& best = advice.ranking.finalists.front();
  return absl::StrCat(
      describe_setting(advice), "\n\n", format_table(ranking_rows(advice)), "\n",
      describe_verdict(advice), "\n",
      best.fits ? "Add these keys to the job, or set layout to auto:\n" + best.keys.dump() + "\n"
                : "");
}

Json to_json(const Advice& advice) {
  Json layouts = Json::array();
  for (const Finalist& finalist : advice.ranking.finalists) {
    Json layout = {{"job", finalist.keys},
                   {"step_seconds", finalist.time.total()},
                   {"sampling_seconds", finalist.time.sampling},
                   {"peak_bytes", peak_bytes(finalist.memory)},
                   {"total_bytes", finalist.total_bytes()},
                   {"nccl_bytes", finalist.nccl_bytes},
                   {"fits", finalist.fits},
                   {"description", finalist.candidate.describe()}};
    for (const Part& part : kParts) {
      layout[part.key] = finalist.time.*part.seconds;
    }
    layouts.push_back(std::move(layout));
  }
  Json json = {{"layouts", layouts},
               {"memory_limit", advice.limit},
               {"candidates", advice.ranking.candidates},
               {"cluster", advice.hardware.to_json()}};
  if (advice.fewest_devices) {
    json["fewest_devices"] = *advice.fewest_devices;
  }
  return json;
}

}  // namespace lockstep::planner
