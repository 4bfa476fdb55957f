// The sharding dialect.
#ifndef LOCKSTEP_SHARDING_OPS_TD
#define LOCKSTEP_SHARDING_OPS_TD

include "dialects/sharding/interfaces.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Dist_Dialect : Dialect {
  let name = "dist";
  let cppNamespace = "::lockstep::dist";
  let summary = "How tensors are spread over a mesh of ranks";
  let description = [{
    The module's `dist.mesh` lists the mesh's axes, slowest first. A global has a `dist.sharding`,
    and an op has `dist.shardings`, one for each result. Types stay those of one device until
    `dist-localize`.
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

def Dist_AxesAttr : AttrDef<Dist_Dialect, "Axes"> {
  let mnemonic = "axes";
  let summary = "Mesh axes, or parts of them, slowest first";
  let description = [{
    `tensor:8` is an axis of 8 ranks. `tensor:4 by 2` is the part of it that counts pairs of ranks,
    and `tensor:2` is then the position within a pair.
  }];
  let parameters = (ins "::lockstep::dist::AxisList":$value);
  let hasCustomAssemblyFormat = 1;
}

def Dist_ShardingAttr : AttrDef<Dist_Dialect, "Sharding"> {
  let mnemonic = "sharding";
  let summary = "The axes that split each dimension, and those that hold partial sums";
  let description = [{
    `<[{data:2} from "the batch", {}, ?] unreduced {tensor:4}>` splits the rows, keeps the tokens
    whole, and leaves the last dimension to propagation. `from` names the annotation that caused a
    split. The tensor is replicated over the axes that do not appear.
  }];
  let parameters = (ins "::lockstep::dist::Sharding":$value);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

class Dist_Op<string mnemonic, list<Trait> traits = []>
    : Op<Dist_Dialect, mnemonic, traits # [Pure]> {
  let results = (outs AnyStaticShapeTensor:$result);
}

def Dist_ConstrainOp : Dist_Op<"constrain", [AllTypesMatch<["input", "result"]>,
                                             DeclareOpInterfaceMethods<FactorRuleOpInterface>]> {
  let summary = "A user's annotation on an activation";
  let arguments = (ins AnyStaticShapeTensor:$input, Dist_ShardingAttr:$sharding);
  let assemblyFormat = "$input `to` $sharding attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Dist_ReshardOp : Dist_Op<"reshard", [AllTypesMatch<["input", "result"]>]> {
  let summary = "The same tensor in another sharding";
  let arguments = (ins AnyStaticShapeTensor:$input, Dist_ShardingAttr:$source,
                       Dist_ShardingAttr:$target);
  let assemblyFormat = "$input `from` $source `to` $target attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Dist_AllReduceOp : Dist_Op<"all_reduce", [AllTypesMatch<["input", "result"]>,
                                              InPlaceOpInterface,
                                              DeclareOpInterfaceMethods<WorkspaceOpInterface>]> {
  let summary = "Adds partial sums over `axes` by the fixed tree";
  let arguments = (ins AnyStaticShapeTensor:$input, Dist_AxesAttr:$axes);
  let assemblyFormat = "$input `over` $axes attr-dict `:` type($input)";
}

class Dist_DimensionOp<string mnemonic, list<Trait> traits = []> : Dist_Op<mnemonic, traits> {
  let arguments = (ins AnyStaticShapeTensor:$input, Dist_AxesAttr:$axes, I64Attr:$dimension);
  let assemblyFormat = [{
    $input `over` $axes `along` $dimension attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Dist_AllGatherOp
    : Dist_DimensionOp<"all_gather", [DeclareOpInterfaceMethods<WorkspaceOpInterface>]> {
  let summary = "Stops splitting a dimension by its last `axes`";
}

def Dist_SliceOp : Dist_DimensionOp<"slice"> {
  let summary = "Splits a dimension further by `axes`, with no communication";
}

#endif
