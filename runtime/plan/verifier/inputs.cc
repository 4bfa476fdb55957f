// Kernels follow the counts and places in a micro-batch without checking them. The trainer keeps
// those within the job's rows, so the plan's tensors must be made for the same rows.
#include <unordered_map>

#include "absl/strings/strip.h"

#include "runtime/plan/verifier/checks.h"

namespace lockstep::verifier {
namespace {

namespace names = batch_names;

// The most that the input can count in a row. Zero if the input is no count.
int64_t bound_of(absl::string_view counts, const BatchShape& batch) {
  absl::ConsumePrefix(&counts, names::kOfReference);
  if (counts == names::kTokenCounts || counts == names::kLabelCounts) {
    return counts == names::kTokenCounts ? batch.row_length : batch.label_room();
  }
  if (counts == names::kPairCounts) {
    return batch.most_pairs;
  }
  return counts == names::kFilledCounts ? 1 : 0;
}

// The counts that the input's values stay within. Empty if the input holds no places.
std::string counts_indexed_by(absl::string_view input) {
  const char* model = absl::ConsumePrefix(&input, names::kOfReference) ? names::kOfReference : "";
  if (input == names::kKeyLimits || input == names::kLabelPlaces || input == names::kPositions ||
      input == names::kExampleEnds) {
    return absl::StrCat(model, names::kTokenCounts);
  }
  if (input == names::kChosenRanges || input == names::kRejectedRanges) {
    return absl::StrCat(model, names::kLabelCounts);
  }
  return input == names::kPairRange ? names::kPairCounts : "";
}

class InputCheck {
 public:
  InputCheck(const plan::Plan& plan, int stage, const BatchShape& batch)
      : plan_(plan), stage_(stage), batch_(batch) {
    for (const plan::Global& global : plan.stages(stage).globals()) {
      if (global.role() == plan::Global::INPUT) {
        origins_[global.buffer().storage()] = &global;
      }
    }
  }

  absl::Status run() {
    for (const plan::Function& function : plan_.stages(stage_).functions()) {
      for (Site site = {{&plan_, stage_, &function}}; site.index < function.instructions_size();
           ++site.index) {
        if (const std::string fault = fault_of(site.instruction()); !fault.empty()) {
          return refusal(site.describe(), " ", fault);
        }
        follow_inputs(site.instruction());
      }
    }
    return absl::OkStatus();
  }

 private:
  // Null for a tensor that is computed, or that comes from another stage.
  const plan::Global* origin_of(const plan::Buffer& buffer) const {
    const auto found = origins_.find(buffer.storage());
    return found == origins_.end() ? nullptr : found->second;
  }

  // An instruction that moves tensors has a result for each of its inputs. The int32 results of
  // `top_k` come from no input, and are checked where they are used.
  void follow_inputs(const plan::Instruction& instruction) {
    const int count = std::min(instruction.inputs_size(), instruction.outputs_size());
    for (int index = 0; index < count; ++index) {
      if (const plan::Buffer& result = instruction.outputs(index);
          result.type() == plan::Buffer::INT32) {
        origins_.emplace(result.storage(), origin_of(instruction.inputs(index)));
      }
    }
  }

  std::string fault_of(const plan::Instruction& instruction) const {
    for (const auto* buffers : {&instruction.inputs(), &instruction.outputs()}) {
      for (const plan::Buffer& buffer : *buffers) {
        if (!buffer.live().empty() && buffer.shape(1) != room_for(buffer)) {
          return absl::StrCat("has ", describe(buffer), ", but the job's rows need ",
                              room_for(buffer), " in dimension 1");
        }
      }
    }
    for (const plan::Buffer& output : instruction.outputs()) {
      const plan::Global* input = origin_of(output);
      if (input != nullptr && input->buffer().storage() == output.storage()) {
        return "writes to the input " + input->source();
      }
    }
    if (const int64_t block = attribute_of(instruction, "block");
        block > 0 && block != batch_.block) {
      return absl::StrCat("has block ", block, ", but the job's rows need ", batch_.block);
    }
    const auto [signature, operands] = operands_of(instruction);
    for (const BoundOperand& bound : operands) {
      if (std::string fault = fault_of_values(bound, operands); !fault.empty()) {
        return fault;
      }
    }
    return "";
  }

  int64_t room_for(const plan::Buffer& buffer) const {
    return divide_up(bound_of(buffer.live(), batch_), size_of(buffer.live_tokens()));
  }

  std::string fault_of_values(const BoundOperand& bound,
                              std::span<const BoundOperand> operands) const {
    const abi::Operand& operand = *bound.operand;
    if (operand.part_of != nullptr) {
      const plan::Global* input = origin_of(*bound.buffer);
      return input != nullptr && input->source() == operand.part_of
                 ? ""
                 : absl::StrCat("has ", input != nullptr ? input->source() : "no input", " as ",
                                operand.name, ", but needs the input ", operand.part_of);
    }
    const plan::Global* input = operand.indexes != 0 ? origin_of(*bound.buffer) : nullptr;
    if (input == nullptr) {
      return "";
    }
    const plan::Buffer& indexed = *std::ranges::find_if(operands, [&](const BoundOperand& other) {
                                     return other.operand->shape.find(operand.indexes) == 1;
                                   })->buffer;
    return !indexed.live().empty() && counts_indexed_by(input->source()) == indexed.live()
               ? ""
               : absl::StrCat("has the input ", input->source(), " as ", operand.name,
                              ", but needs places within ", describe(indexed));
  }

  const plan::Plan& plan_;
  const int stage_;
  const BatchShape batch_;
  // By storage: the input whose values it holds.
  std::unordered_map<int64_t, const plan::Global*> origins_;
};

}  // namespace

absl::Status check_inputs(const plan::Plan& plan, int stage, const BatchShape& batch) {
  return InputCheck(plan, stage, batch).run();
}

}  // namespace lockstep::verifier
