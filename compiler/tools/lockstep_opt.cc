// mlir-opt with Lockstep's dialects and passes.
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

#include "passes/passes.h"

int main(int count, char** values) {
  mlir::DialectRegistry registry;
  registry.insert<lockstep::ls::LsDialect, lockstep::dist::DistDialect, mlir::func::FuncDialect>();
  lockstep::registerLockstepPasses();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  return mlir::asMainReturnCode(mlir::MlirOptMain(count, values, "Lockstep's passes\n", registry));
}
