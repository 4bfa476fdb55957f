#include "passes/options.h"

namespace lockstep {

mlir::Type float_type_named(mlir::ModuleOp step, llvm::StringRef name) {
  mlir::Builder builder(step);
  const mlir::Type type = llvm::StringSwitch<mlir::Type>(name)
                              .Case("f32", builder.getF32Type())
                              .Case("bf16", builder.getBF16Type())
                              .Case("f16", builder.getF16Type())
                              .Default({});
  if (!type) {
    mlir::emitError(step.getLoc()) << "the type must be f32, bf16 or f16, not " << name;
  }
  return type;
}

std::optional<Pipeline> pipeline_of(mlir::ModuleOp step, llvm::StringRef schedule, int64_t stages,
                                    int64_t chunks) {
  const std::optional<Schedule> named = schedule_named(schedule);
  if (!named || stages < 1 || chunks < stages || chunks % stages != 0 ||
      (named == Schedule::kZbh1 && chunks != stages) ||
      (named == Schedule::kZbv && chunks != 2 * stages)) {
    mlir::emitError(step.getLoc()) << "there is no schedule " << schedule << " for " << chunks
                                   << " chunk(s) on " << stages << " stage(s)";
    return std::nullopt;
  }
  return Pipeline{*named, stages, chunks};
}

std::string function_name(Phase phase, int64_t chunk, llvm::StringRef prefix) {
  return (prefix + kPhaseNames[static_cast<int>(phase)] + "." + llvm::Twine(chunk)).str();
}

}  // namespace lockstep
