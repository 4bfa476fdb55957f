// The ranks of a stage run one list of instructions, so their collectives agree by construction.
// What passes between stages is compared here, in order, for each pair of them.
#include "runtime/plan/verifier/checks.h"

namespace lockstep::verifier {
namespace {

// For transfers the stages are sender and receiver, and the stream is left at zero.
struct Link {
  int64_t first;
  int64_t second;
  int stream = 0;

  auto operator<=>(const Link&) const = default;
};

using Ends = std::array<std::vector<Site>, 2>;

void add_to_links(const Site& site, std::map<Link, Ends>& links) {
  const plan::Instruction& instruction = site.instruction();
  for (const int64_t other : instruction.stages()) {
    if (instruction.op() == plan_ops::kSend) {
      links[{site.stage, other}][0].push_back(site);
    } else if (instruction.op() == plan_ops::kReceive) {
      links[{other, site.stage}][1].push_back(site);
    } else if (other != site.stage) {
      const auto [first, second] = std::minmax<int64_t>({site.stage, other});
      links[{first, second, instruction.stream()}][site.stage == first ? 0 : 1].push_back(site);
    }
  }
}

bool have_same_tensors(const plan::Instruction& one, const plan::Instruction& other) {
  const auto tensors_of = [](const plan::Instruction& instruction) -> const auto& {
    return instruction.op() == plan_ops::kReceive ? instruction.outputs() : instruction.inputs();
  };
  return std::ranges::equal(tensors_of(one), tensors_of(other), have_same_form);
}

bool are_partners(const Site& first, const Site& second) {
  const plan::Instruction& one = first.instruction();
  const plan::Instruction& other = second.instruction();
  return first.micro_batch == second.micro_batch && one.location() == other.location() &&
         have_same_tensors(one, other) &&
         (is_transfer(one) ||
          (one.op() == other.op() && std::ranges::equal(one.stages(), other.stages()) &&
           one.workspace_bytes() == other.workspace_bytes() &&
           are_equal(one.group(), other.group())));
}

std::string describe_with_size(const Site& site) {
  return absl::StrCat(site.describe(), ", of ", payload_bytes(site.instruction()), " bytes,");
}

}  // namespace

absl::Status check_partners(const plan::Plan& plan) {
  std::map<Link, Ends> links;
  for (int stage = 0; stage < plan.stages_size(); ++stage) {
    RETURN_IF_ERROR(for_each_call(plan, stage, 1, [&](const Call& call) {
      for (int index = 0; index < call.function->instructions_size(); ++index) {
        add_to_links({call, index}, links);
      }
      return absl::OkStatus();
    }));
  }
  for (const auto& [link, ends] : links) {
    const auto [first, second] = std::ranges::mismatch(ends[0], ends[1], are_partners);
    if (first != ends[0].end() && second != ends[1].end()) {
      return refusal(describe_with_size(*first), " would meet ", describe_with_size(*second),
                     " which is not its partner");
    }
    if (first != ends[0].end() || second != ends[1].end()) {
      const bool is_first = first != ends[0].end();
      return refusal(describe_with_size(is_first ? *first : *second), " has no partner on ",
                     describe_ranks(plan, is_first ? link.second : link.first));
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep::verifier
