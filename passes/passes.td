// The passes, in the order in which compiler/pipeline.cc runs them. Those up to
// ls-sum-batch-in-fixed-point fix every bit of the result and never look at the mesh. The rest only
// move and regroup work.
#ifndef LOCKSTEP_PASSES_TD
#define LOCKSTEP_PASSES_TD

include "mlir/Pass/PassBase.td"

class StepPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::lockstep::ls::LsDialect", "::mlir::func::FuncDialect"];
}

def FuseSwigluPass : StepPass<"ls-fuse-swiglu"> {
  let summary = "Turns silu(gate) × up into one op, so that silu(gate) is never stored";
}

def AutodiffPass : StepPass<"ls-autodiff"> {
  let summary = "Replaces `ls.minimize` by the backward pass";
  let description = [{
    Each parameter gets a gradient global, to which the backward ops add. Only values that depend
    on a parameter get a gradient, so a frozen model costs a forward pass and nothing more.
  }];
}

def AddOptimizerPass : StepPass<"ls-add-optimizer"> {
  let summary = "Appends the gradient norm, clipping and AdamW to `@update`";
  let options = [
    Option<"beta1", "beta1", "double", "0.9", "Decay of the first moment">,
    Option<"beta2", "beta2", "double", "0.999", "Decay of the second moment">,
    Option<"epsilon", "epsilon", "double", "1e-8", "Added to the root of the second moment">,
    Option<"weight_decay", "weight-decay", "double", "0.0", "For parameters marked `decays`">,
    Option<"max_norm", "max-norm", "double", "1.0", "Largest gradient norm; 0 turns clipping off">
  ];
}

def CutGrainsPass : StepPass<"ls-cut-grains"> {
  let summary = "Fixes the order of every sum over features";
  let description = [{
    Dimensions that share a factor anywhere form a class. A class that no op needs whole may be
    split by some layout, so it is padded with zeros and its sums are cut into grains. Every other
    sum gets one grain.
  }];
  let options = [Option<"grains", "grains", "int64_t", "1", "The largest tensor-parallel degree">];
}

def MergeSiblingsPass : StepPass<"ls-merge-siblings"> {
  let summary = "Adds sibling input gradients grain by grain, so that they need one reduction";
}

def SumBatchInFixedPointPass : StepPass<"ls-sum-batch-in-fixed-point"> {
  let summary = "Makes weight gradients integer sums, which have no order";
  let description = [{
    Each op that adds to one is told which input counts its contributions, and how many ops share
    the gradient's range, so that it can refuse a contribution that might overflow.
  }];
}

def PropagatePass : StepPass<"dist-propagate"> {
  let summary = "Spreads the annotations to every tensor, by the ops' factor rules";
  let description = [{
    Splits travel forwards and backwards until nothing changes. A sum that ops add split terms to
    becomes unreduced. Tensors may still disagree afterwards.
  }];
}

def InsertReshardsPass : StepPass<"dist-insert-reshards"> {
  let summary = "Picks one split for each op, and reshards the operands that differ from it";
  let description = [{
    A partial sum is reduced right after the op that made it, unless it is an accumulator, which is
    reduced only where it is read. A remark reports an operand that is gathered to keep a sum exact.
  }];
}

def LowerReshardsPass : StepPass<"dist-lower-reshards"> {
  let summary = "Turns each reshard into an all-reduce, all-gathers and slices";
}

def LocalizePass : StepPass<"dist-localize"> {
  let summary = "Gives every tensor the shape of one rank's shard";
}

def InsertCopiesPass : StepPass<"ls-insert-copies"> {
  let summary = "Copies each value that would be overwritten while it is still needed";
}

def AssignBuffersPass : StepPass<"ls-assign-buffers"> {
  let summary = "Gives every tensor and workspace an offset in one arena";
  let description = [{
    Globals come first. The functions share the rest, where values that are never live together
    share memory. It expects `ls-insert-copies` to have run.
  }];
}

#endif
