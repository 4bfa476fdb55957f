// Holds an instruction against its signature in runtime/abi.
#pragma once

#include <memory>

#include "runtime/abi/signature.h"
#include "runtime/plan/verifier/site.h"

namespace lockstep::verifier {

struct BoundOperand {
  const abi::Operand* operand;
  const plan::Buffer* buffer;
};

struct BoundOperands {
  std::shared_ptr<const abi::Signature> signature;  // Keeps a rowwise one alive for the list.
  absl::InlinedVector<BoundOperand, 12> list;
};

// The instruction's inputs and outputs, but for all siblings except the first. The instruction
// must have passed fault_of_call().
BoundOperands operands_of(const plan::Instruction& instruction);

struct Target {
  int64_t arithmetic_version = 1;  // The plan's.
  bool is_gpu = false;
  int64_t tensor_degree = INT64_MAX;  // Any other ranks that share a row are context ranks.
};

// Ends the sentence that Site::describe() starts. Empty if the instruction fits. Its buffers must
// lie in the arena, and its group in the mesh.
std::string fault_of_call(const plan::Instruction& instruction, Target target);

}  // namespace lockstep::verifier
