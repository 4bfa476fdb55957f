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

def Dist_ReshardOp : Dist_Op<"reshard", [AllShapesMatch<["input", "result"]>]> {
  let summary = "The same tensor in another sharding. A partial sum may be wider than its total.";
  let arguments = (ins AnyStaticShapeTensor:$input, Dist_ShardingAttr:$source,
                       Dist_ShardingAttr:$target);
  let assemblyFormat = [{
    $input `from` $source `to` $target attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Dist_SliceOp : Dist_Op<"slice"> {
  let summary = "Splits a dimension further by `axes`, with no communication";
  let arguments = (ins AnyStaticShapeTensor:$input, Dist_AxesAttr:$axes, I64Attr:$dimension);
  let assemblyFormat = [{
    $input `over` $axes `along` $dimension attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

// Collectives. Each has a result for each operand, and several operands make a bucket.

class Dist_CollectiveOp<string mnemonic, dag attributes, string format, list<Trait> traits = []>
    : Op<Dist_Dialect, mnemonic,
         traits # [Pure, DeclareOpInterfaceMethods<WorkspaceOpInterface>]> {
  let arguments = !con((ins Variadic<AnyStaticShapeTensor>:$inputs, Dist_AxesAttr:$axes),
                       attributes);
  let results = (outs Variadic<AnyStaticShapeTensor>:$outputs);
  let assemblyFormat =
      "$inputs `over` $axes " # format # " attr-dict `:` type($inputs) `->` type($outputs)";
  let hasVerifier = 1;
}

defvar SometimesInPlace = DeclareOpInterfaceMethods<InPlaceOpInterface, ["getInPlaceCount"]>;

def Dist_AllReduceOp : Dist_CollectiveOp<"all_reduce", (ins OptionalAttr<DenseI64ArrayAttr>:$stages),
                                         "", [SometimesInPlace]> {
  let summary = "Adds partial sums by the fixed tree, over `axes` and over the pipeline's `stages`";
}

def Dist_ReduceScatterOp : Dist_CollectiveOp<"reduce_scatter", (ins I64Attr:$dimension),
                                             "`along` $dimension", [SometimesInPlace]> {
  let summary = "An all-reduce and a slice, for half of the traffic";
}

def Dist_AllGatherOp
    : Dist_CollectiveOp<"all_gather", (ins I64Attr:$dimension), "`along` $dimension"> {
  let summary = "Stops splitting a dimension by its last `axes`";
}

def Dist_AllToAllOp : Dist_CollectiveOp<"all_to_all", (ins I64Attr:$dimension, I64Attr:$split),
                                        "`from` $dimension `to` $split"> {
  let summary = "Moves a dimension's last `axes` to the end of another dimension's";
}

// Between the ranks of two stages that have the same place in the mesh.

def Dist_SendOp : Op<Dist_Dialect, "send"> {
  let summary = "Hands tensors to a stage";
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$inputs, DenseI64ArrayAttr:$stages);
  let assemblyFormat = "$inputs `to` $stages attr-dict `:` type($inputs)";
}

def Dist_ReceiveOp : Op<Dist_Dialect, "receive"> {
  let summary = "Takes the tensors that a stage sends next";
  let arguments = (ins DenseI64ArrayAttr:$stages);
  let results = (outs Variadic<AnyStaticShapeTensor>:$outputs);
  let assemblyFormat = "`from` $stages attr-dict `:` type($outputs)";
}

def Dist_FinishOp : Op<Dist_Dialect, "finish"> {
  let summary = "Waits for the oldest unfinished op on its `dist.stream`";
  let description = [{
    An op with a `dist.stream` only starts its work. Until its finish, nothing may read what it
    writes, or write what it reads or writes.
  }];
  let assemblyFormat = "attr-dict";
}

#endif
