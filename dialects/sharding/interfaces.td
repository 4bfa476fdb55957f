// What passes know of an op. They need nothing else to shard it and to give it memory.
#ifndef LOCKSTEP_SHARDING_INTERFACES_TD
#define LOCKSTEP_SHARDING_INTERFACES_TD

include "mlir/IR/OpBase.td"

def FactorRuleOpInterface : OpInterface<"FactorRuleOpInterface"> {
  let cppNamespace = "::lockstep::dist";
  let description = "An op that says, in einsum notation, how its work may be split.";
  let methods = [InterfaceMethod<"", "::lockstep::dist::FactorRule", "getFactorRule">];
  let verify = [{
    return ::mlir::cast<ConcreteOp>($_op).getFactorRule().verify($_op);
  }];
}

def InPlaceOpInterface : OpInterface<"InPlaceOpInterface"> {
  let cppNamespace = "::lockstep::dist";
  let description = [{
    An op whose last results are new versions of its last operands, and take over their memory.
  }];
  let methods = [
    InterfaceMethod<"How many such pairs there are.", "unsigned", "getInPlaceCount", (ins), "",
                    "return 1;">
  ];
}

def WorkspaceOpInterface : OpInterface<"WorkspaceOpInterface"> {
  let cppNamespace = "::lockstep::dist";
  let description = "An op that needs memory of its own while it runs.";
  let methods = [InterfaceMethod<"For local shapes.", "int64_t", "getWorkspaceBytes">];
}

#endif
