// Protobuf keeps a field or an enum's value that it does not know, and says nothing. In a plan,
// such a field would ask for something that this release does not do.
#include <google/protobuf/io/coded_stream.h>

#include "runtime/plan/verifier/checks.h"

namespace lockstep::verifier {
namespace {

// The lite runtime gives a proto3 message no accessor for its unknown fields, only this member.
struct Unknown : google::protobuf::MessageLite {
  static const std::string& fields_of(const MessageLite& message) {
    return (message.*&Unknown::_internal_metadata_)
        .unknown_fields<std::string>(google::protobuf::internal::GetEmptyString);
  }
};

// Finds the first fault in the messages that it is shown.
class FieldCheck {
 public:
  const std::string& fault() const { return fault_; }

  template <typename... Parts>
  bool has_fault_in(const Parts&... parts) {
    (visit(parts), ...);
    return !fault_.empty();
  }

 private:
  void check_own_fields(const google::protobuf::MessageLite& message) {
    const std::string& unknown = Unknown::fields_of(message);
    if (fault_.empty() && !unknown.empty()) {
      google::protobuf::io::CodedInputStream stream(
          reinterpret_cast<const uint8_t*>(unknown.data()), static_cast<int>(unknown.size()));
      constexpr int kWireTypeBits = 3;
      fault_ = absl::StrCat("has the unknown field ", stream.ReadTag() >> kWireTypeBits, " in a ",
                            message.GetTypeName());
    }
  }

  void check_enum(const char* name, int value, int most) {
    if (fault_.empty() && (value < 0 || value > most)) {
      fault_ =
          absl::StrCat("has the unknown ", name, " ", value, ", but needs one from 0 to ", most);
    }
  }

  void visit(const google::protobuf::MessageLite& leaf) { check_own_fields(leaf); }

  template <typename Message>
  void visit(const google::protobuf::RepeatedPtrField<Message>& messages) {
    for (const Message& message : messages) {
      visit(message);
    }
  }

  void visit(const plan::Group& group) {
    check_own_fields(group);
    visit(group.axes());
  }

  void visit(const plan::Buffer& buffer) {
    check_own_fields(buffer);
    check_enum("element type", buffer.type(), plan::Buffer::Type_MAX);
    has_fault_in(buffer.live_rows(), buffer.live_tokens());
  }

  void visit(const plan::Global& global) {
    check_own_fields(global);
    check_enum("role", global.role(), plan::Global::Role_MAX);
    has_fault_in(global.buffer(), global.splits(), global.replicas());
  }

  void visit(const plan::Instruction& instruction) {
    check_own_fields(instruction);
    check_enum("stream", instruction.stream(), plan::Instruction::Stream_MAX);
    has_fault_in(instruction.inputs(), instruction.outputs(), instruction.attributes(),
                 instruction.group(), instruction.first_of(), instruction.peers());
  }

  void visit(const plan::Weight& weight) {
    check_own_fields(weight);
    visit(weight.parts());
  }

  std::string fault_;
};

absl::Status check_stage(const plan::Plan& plan, int index) {
  const plan::Stage& stage = plan.stages(index);
  FieldCheck check;
  for (const plan::Global& global : stage.globals()) {
    if (check.has_fault_in(global)) {
      return refusal(describe_ranks(plan, index), ": the global ", global.source(), " ",
                     check.fault());
    }
  }
  for (const plan::Function& function : stage.functions()) {
    for (Site site = {{&plan, index, &function}}; site.index < function.instructions_size();
         ++site.index) {
      if (check.has_fault_in(site.instruction())) {
        return refusal(site.describe(), " ", check.fault());
      }
    }
  }
  return check.has_fault_in(stage, stage.functions(), stage.schedule(), stage.evaluation())
             ? refusal("the stage of ", describe_ranks(plan, index), " ", check.fault())
             : absl::OkStatus();
}

}  // namespace

absl::Status check_fields(const plan::Plan& plan) {
  if (FieldCheck check;
      check.has_fault_in(plan, plan.layout(), plan.weights(), plan.frozen_weights(),
                         plan.own_task(), plan.sampler())) {
    return refusal("it ", check.fault());
  }
  if (!schedule_named(plan.layout().schedule())) {
    return refusal("it has the unknown schedule ", plan.layout().schedule());
  }
  for (int stage = 0; stage < plan.stages_size(); ++stage) {
    RETURN_IF_ERROR(check_stage(plan, stage));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::verifier
