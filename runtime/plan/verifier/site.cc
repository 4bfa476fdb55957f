#include "runtime/plan/verifier/site.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"

namespace lockstep::verifier {

std::string Site::describe() const {
  const std::string& location = instruction().location();
  return absl::StrCat(describe_ranks(*plan, stage), ", instruction ", index, " of ",
                      function->name(), " (", instruction().op(), location.empty() ? "" : " in ",
                      location, ")",
                      micro_batch < 0 ? "" : absl::StrCat(" for micro-batch ", micro_batch));
}

std::string describe_ranks(const plan::Plan& plan, int64_t stage) {
  const int64_t count = layout_of(plan).ranks_per_stage();
  return count == 1 ? absl::StrCat("rank ", stage)
                    : absl::StrCat("ranks ", stage * count, "-", (stage + 1) * count - 1);
}

std::string describe(plan::Buffer::Type type) {
  return absl::AsciiStrToLower(plan::Buffer::Type_Name(type));
}

std::string describe(const plan::Buffer& buffer) {
  const auto split = [](const char* what, const plan::Group& group) {
    return size_of(group) > 1 ? absl::StrCat(", ", what, " on ", size_of(group), " ranks") : "";
  };
  const std::string counts =
      absl::StrCat(" (counted by ", buffer.live(), split("the rows", buffer.live_rows()),
                   split("a row", buffer.live_tokens()), ")");
  return absl::StrCat(describe(buffer.type()), "[", absl::StrJoin(buffer.shape(), ", "), "]",
                      buffer.live().empty() ? "" : counts);
}

int64_t member_count(const plan::Instruction& instruction) {
  return size_of(instruction.group()) * std::max(instruction.stages_size(), 1);
}

bool are_equal(const plan::Group& first, const plan::Group& second) {
  return std::ranges::equal(first.axes(), second.axes(), [](const auto& one, const auto& other) {
    return one.size() == other.size() && one.stride() == other.stride();
  });
}

bool have_same_counts(const plan::Buffer& first, const plan::Buffer& second) {
  return first.live() == second.live() && are_equal(first.live_rows(), second.live_rows()) &&
         are_equal(first.live_tokens(), second.live_tokens());
}

bool have_same_form(const plan::Buffer& first, const plan::Buffer& second) {
  return first.type() == second.type() && std::ranges::equal(first.shape(), second.shape()) &&
         have_same_counts(first, second);
}

absl::Status for_each_call(const plan::Plan& plan, int stage, int64_t most_repeats,
                           absl::FunctionRef<absl::Status(const Call&)> visit) {
  const plan::Stage& own = plan.stages(stage);
  for (const plan::Task& task : own.schedule()) {
    for (int64_t repeat = 0; repeat < std::min(task.count(), most_repeats); ++repeat) {
      RETURN_IF_ERROR(visit(
          {&plan, stage, &own.functions(task.function()), &task, task.micro_batch() + repeat}));
    }
  }
  return visit({&plan, stage, update_of(own)});
}

}  // namespace lockstep::verifier
