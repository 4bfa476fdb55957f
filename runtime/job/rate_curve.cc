#include "runtime/job/rate_curve.h"

#include <cmath>
#include <numbers>

#include "absl/strings/str_join.h"

#include "runtime/job/values.h"

namespace lockstep {
namespace {

constexpr char kArguments[] = "lr_scheduler_kwargs";
constexpr char kStable[] = "warmup_stable_decay";

struct Argument {
  const char* name;
  std::vector<std::string> schedules;  // That take it.
};

std::vector<Argument> all_arguments() {
  return {{"num_cycles", {"cosine", "cosine_with_min_lr", "cosine_with_restarts", kStable}},
          {"min_lr", {"cosine_with_min_lr"}},
          {"min_lr_rate", {"cosine_with_min_lr"}},
          {"lr_end", {"polynomial"}},
          {"power", {"polynomial"}},
          {"timescale", {"inverse_sqrt"}},
          {"num_stable_steps", {kStable}},
          {"num_decay_steps", {kStable}},
          {"min_lr_ratio", {kStable}},
          {"warmup_type", {kStable}},
          {"decay_type", {kStable}}};
}

std::optional<double> argument(const OptimizerKeys& job, const char* name) {
  return as_number(member(job.lr_scheduler_kwargs, name));
}

// Each way that the schedule has to name its last rate, as far as the job uses them.
std::vector<double> given_floors(const OptimizerKeys& job) {
  const std::tuple<const char*, const char*, double> ways[] = {
      {"cosine_with_min_lr", "min_lr", 1},
      {"cosine_with_min_lr", "min_lr_rate", job.learning_rate},
      {"polynomial", "lr_end", 1},
      {kStable, "min_lr_ratio", job.learning_rate}};
  std::vector<double> floors;
  for (const auto& [schedule, name, unit] : ways) {
    if (const auto value = argument(job, name); value && job.lr_scheduler_type == schedule) {
      floors.push_back(*value * unit);
    }
  }
  if (job.settings.has("min_learning_rate")) {
    floors.push_back(job.min_learning_rate);
  }
  return floors;
}

double floor_of(const OptimizerKeys& job) {
  if (const std::vector<double> floors = given_floors(job); !floors.empty()) {
    return floors.front();
  }
  // Polynomial decay ends at 1e-7 in transformers and in PaddleNLP.
  return job.lr_scheduler_type == "polynomial" ? std::min(1e-7, job.learning_rate)
                                               : job.min_learning_rate;
}

// From 1 at no progress. With half a cycle it ends at 0.
double cosine(double progress, double cycles) {
  return (1 + std::cos(std::numbers::pi * (2 * cycles) * progress)) / 2;
}

double decayed(const Json& shape, double progress, double cycles) {
  if (shape == "linear") {
    return 1 - progress;
  }
  return shape == "1-sqrt" ? 1 - std::sqrt(progress) : cosine(progress, cycles);
}

// The share of the way from the floor to the peak. This schedule's warm-up starts at the floor.
double stable_height(const OptimizerKeys& job, double step, double warmup, double end) {
  if (step < warmup) {
    const Json& shape = member(job.lr_scheduler_kwargs, "warmup_type");
    return decayed(shape.is_null() ? Json("linear") : shape, 1 - step / warmup, 0.5);
  }
  // Without lengths, a third is stable, as in LLaMA-Factory.
  const std::optional<double> decay = argument(job, "num_decay_steps");
  const double stable =
      argument(job, "num_stable_steps")
          .value_or(decay ? end - warmup - *decay : std::floor((end - warmup) / 3));
  const double length = decay.value_or(end - warmup - stable);
  const double past = step - warmup - stable;
  if (past < 0 || past >= length) {
    return past < 0 ? 1 : 0;
  }
  return decayed(member(job.lr_scheduler_kwargs, "decay_type"), past / length,
                 argument(job, "num_cycles").value_or(0.5));
}

double height(const OptimizerKeys& job, double progress) {
  const std::string& type = job.lr_scheduler_type;
  if (type == "linear") {
    return 1 - progress;
  }
  if (type == "polynomial") {
    return std::pow(1 - progress, argument(job, "power").value_or(1));
  }
  if (type == "cosine_with_restarts") {
    return cosine(std::fmod(argument(job, "num_cycles").value_or(1) * progress, 1), 0.5);
  }
  return cosine(progress, argument(job, "num_cycles").value_or(0.5));
}

absl::Status check_argument(const GivenKeys& job, const std::string& name, const Json& value) {
  const std::vector<Argument> all = all_arguments();
  const std::string cited = job.settings.cite(job.settings.has(name) ? name : kArguments);
  if (std::ranges::count(all, name, &Argument::name) == 0) {
    const auto add_name = [](std::string* out, const Argument& each) { *out += each.name; };
    return refusal(cited, " has ", excerpt(name), ", which no schedule takes.\n  Use some of: ",
                   absl::StrJoin(all, ", ", add_name), ".");
  }
  const bool is_shape = name.ends_with("_type");
  const bool is_usable = is_shape ? value == "linear" || value == "cosine" || value == "1-sqrt"
                                  : as_number(value) >= (name == "timescale" ? 1 : 0);
  if (!is_usable && !value.is_null()) {
    const char* number = name == "timescale" ? "a number from 1" : "a number from 0";
    return refusal(cited, " cannot be used.\n  Set ", name, " to ",
                   is_shape ? "linear, cosine or 1-sqrt" : number, ".");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status check_rate_curve(const OptimizerKeys& job) {
  for (const auto& [name, value] : job.lr_scheduler_kwargs.items()) {
    RETURN_IF_ERROR(check_argument(job, name, value));
  }
  const std::vector<double> floors = given_floors(job);
  if (floors.empty() && job.lr_scheduler_type == "cosine_with_min_lr") {
    return refusal(job.settings.cite("lr_scheduler_type"), " needs its least rate.\n",
                   "  Set min_learning_rate, or min_lr or min_lr_rate in lr_scheduler_kwargs.");
  }
  const auto differs = [&](double floor) { return std::abs(floor - floors[0]) > 1e-9 * floor; };
  if (std::ranges::any_of(floors, differs)) {
    return refusal(job.settings.cite(job.settings.has("lr_end") ? "lr_end" : kArguments),
                   ": the job gives the least rate as ", absl::StrJoin(floors, " and as "),
                   ".\n  Keep one of them, here or in min_learning_rate.");
  }
  return absl::OkStatus();
}

std::vector<std::string> unused_rate_arguments(const OptimizerKeys& job) {
  std::vector<std::string> names;
  for (const Argument& each : all_arguments()) {
    if (!member(job.lr_scheduler_kwargs, each.name).is_null() &&
        std::ranges::count(each.schedules, job.lr_scheduler_type) == 0) {
      names.emplace_back(each.name);
    }
  }
  return names;
}

double rate_on_curve(const OptimizerKeys& job, int64_t step, int64_t warmup, int64_t end) {
  const std::string& type = job.lr_scheduler_type;
  const double peak = job.learning_rate;
  const double floor = floor_of(job);
  const auto now = static_cast<double>(step);
  const auto start = static_cast<double>(warmup);
  if (type == kStable) {
    return floor + (peak - floor) * stable_height(job, now, start, static_cast<double>(end));
  }
  if (step < warmup) {
    return peak * now / start;
  }
  if (type.starts_with("constant")) {
    return peak;
  }
  if (type == "inverse_sqrt") {
    const double scale = argument(job, "timescale").value_or(warmup > 0 ? start : 10'000);
    const double rate = peak / std::sqrt((now + scale - start) / scale);
    return job.settings.has("min_learning_rate") ? std::max(rate, floor) : rate;
  }
  if (step >= end) {
    return floor;
  }
  return floor + (peak - floor) * height(job, (now - start) / static_cast<double>(end - warmup));
}

}  // namespace lockstep
