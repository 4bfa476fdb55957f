#include "compiler/pipeline.h"

#include "absl/strings/str_format.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"

#include "frontend/graph_ir.h"
#include "passes/passes.h"
#include "runtime/io/file.h"

namespace lockstep {
namespace {

std::vector<std::unique_ptr<mlir::Pass>> make_passes(const Job& job, const Layout& layout) {
  std::vector<std::unique_ptr<mlir::Pass>> passes;
  // Every choice that affects a bit. None of these may depend on how the job is split.
  passes.push_back(createFuseSwigluPass());
  passes.push_back(createAutodiffPass());
  passes.push_back(createAddOptimizerPass({.beta1 = job.adam_beta1,
                                           .beta2 = job.adam_beta2,
                                           .epsilon = job.adam_epsilon,
                                           .weight_decay = job.weight_decay,
                                           .max_norm = job.max_grad_norm}));
  passes.push_back(createCutGrainsPass({.grains = layout.grains}));
  passes.push_back(createMergeSiblingsPass());
  passes.push_back(createSumBatchInFixedPointPass());
  // From here on, passes only move and regroup work.
  passes.push_back(createPropagatePass());
  passes.push_back(createInsertReshardsPass());
  passes.push_back(createLowerReshardsPass());
  passes.push_back(createLocalizePass());
  passes.push_back(createInsertCopiesPass());
  passes.push_back(createAssignBuffersPass());
  return passes;
}

std::string describe(mlir::Diagnostic& diagnostic) {
  const auto named = mlir::dyn_cast<mlir::NameLoc>(diagnostic.getLocation());
  return absl::StrCat(named ? named.getName().str() : "step", ": ", diagnostic.str());
}

class Dumper {
 public:
  Dumper(std::filesystem::path folder, mlir::ModuleOp module)
      : folder_(std::move(folder)), module_(module) {}

  // `heading` becomes a comment on the file's first line.
  absl::Status dump(llvm::StringRef name, const std::string& heading) {
    if (folder_.empty()) {
      return absl::OkStatus();
    }
    std::error_code error;
    std::filesystem::create_directories(folder_, error);
    if (error) {
      return refusal("--dump-dir ", folder_.string(), ": ", error.message(),
                     ".\n  Choose a folder that you may write to.");
    }
    std::string text = "// " + heading + "\n";
    llvm::raw_string_ostream out(text);
    module_.print(out, mlir::OpPrintingFlags().enableDebugInfo().useLocalScope());
    return write_file(folder_ / absl::StrFormat("%02d-%s.mlir", count_++, name.str()), text + "\n");
  }

 private:
  std::filesystem::path folder_;
  mlir::ModuleOp module_;
  int count_ = 0;
};

}  // namespace

absl::Status run_pipeline(Graph& graph, const Job& job, const Layout& layout,
                          const std::filesystem::path& dump_folder,
                          std::vector<std::string>& remarks) {
  mlir::ModuleOp module = *graph.ir().module;
  std::string errors;
  module.getContext()->printOpOnDiagnostic(false);
  const mlir::ScopedDiagnosticHandler handler(module.getContext(), [&](mlir::Diagnostic& report) {
    if (report.getSeverity() == mlir::DiagnosticSeverity::Error) {
      absl::StrAppend(&errors, "\n  ", describe(report));
    } else {
      remarks.push_back(describe(report));
    }
  });
  if (failed(mlir::verify(module))) {
    return refusal("the model's tensors do not fit together:", errors);
  }
  Dumper dumper(dump_folder, module);
  RETURN_IF_ERROR(dumper.dump("frontend", "The forward pass on one device."));
  for (std::unique_ptr<mlir::Pass>& pass : make_passes(job, layout)) {
    const llvm::StringRef name = pass->getArgument();
    std::string heading = "After ";
    llvm::raw_string_ostream heading_stream(heading);
    pass->printAsTextualPipeline(heading_stream);
    mlir::PassManager manager(module.getContext());
    manager.addPass(std::move(pass));
    if (failed(manager.run(module))) {
      return failure("the pass ", name.str(), " failed:", errors);
    }
    RETURN_IF_ERROR(dumper.dump(name, heading));
  }
  return absl::OkStatus();
}

}  // namespace lockstep
