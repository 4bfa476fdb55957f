// Reads the options that several passes share. Each reports a bad one at the step's location.
#pragma once

#include "common/pipeline_schedule.h"
#include "passes/passes.h"

namespace lockstep {

// "f32", "bf16" or "f16". Null for any other.
mlir::Type float_type_named(mlir::ModuleOp step, llvm::StringRef name);

std::optional<Pipeline> pipeline_of(mlir::ModuleOp step, llvm::StringRef schedule, int64_t stages,
                                    int64_t chunks);

// Such as "forward.2". With `prefix` "send." or "receive.", the transfer after or before it.
std::string function_name(Phase phase, int64_t chunk, llvm::StringRef prefix = "");

}  // namespace lockstep
