// Names by which the trainer finds its way around a compiled step.
#pragma once

namespace lockstep::step_names {

// Functions. The first runs for each micro-batch, and the second ends the step.
inline constexpr char kMicroBatch[] = "micro_batch";
inline constexpr char kUpdate[] = "update";
// Lists what a stage runs before the update.
inline constexpr char kSchedule[] = "schedule";
// In a plan: the part of kMicroBatch that the metrics need.
inline constexpr char kEvaluate[] = "evaluate";

// Inputs of a micro-batch: int64 counts over the whole step, of what contributes to gradients.
inline constexpr char kStepBlocks[] = "step_blocks";
inline constexpr char kStepTokens[] = "step_tokens";
// What plans of format version 1 count in place of blocks.
inline constexpr char kStepRows[] = "step_rows";
inline constexpr char kStepHeadChunks[] = "step_head_chunks";
// Inputs under exact numerics. An int32 for each gradient, in their order: its bits after the
// point. And a float32: the gradient norm below which those are too few, so that the update must
// not apply.
inline constexpr char kFractionBits[] = "fraction_bits";
inline constexpr char kLeastNorm[] = "least_norm";
// A float32 input of an fp16 job.
inline constexpr char kLossScale[] = "loss_scale";

// Inputs of the update.
inline constexpr char kLearningRate[] = "learning_rate";
inline constexpr char kUpdateNumber[] = "update_number";  // From 1.

// Outputs of the update, besides the metrics.
inline constexpr char kGradientNorm[] = "grad_norm";
inline constexpr char kFaults[] = "faults";  // A word for each gradient, in their order.

// Pairs of floats that the step was asked to hand back, a word for each.
inline constexpr char kRecorded[] = "recorded";
inline constexpr int kRecordedWords = 2048;  // Of DPO.

// The metric that every objective reports.
inline constexpr char kLoss[] = "loss";
// The share of labels that are the likeliest token, for objectives that have it.
inline constexpr char kAccuracy[] = "accuracy";

// The parameters "w#0", "w#1" and so on are the parts of a checkpoint's tensor "w", from its first
// row.
inline constexpr char kPartMark[] = "#";

// Of a mixture of experts: an output with the step's tokens for each expert of each layer, and the
// metric of its balance loss.
inline constexpr char kExpertLoads[] = "expert_loads";
inline constexpr char kBalanceLoss[] = "experts/balance_loss";

// Of GRPO. The step reports the first two, and the trainer adds the others.
inline constexpr char kDivergence[] = "kl";
inline constexpr char kClipRatio[] = "clip_ratio";
inline constexpr char kReward[] = "reward";
inline constexpr char kReplyLength[] = "completion_length";
inline constexpr char kSamplerGap[] = "sampler_gap";

// Mesh axes.
inline constexpr char kDataAxis[] = "data";
inline constexpr char kContextAxis[] = "context";
inline constexpr char kTensorAxis[] = "tensor";

}  // namespace lockstep::step_names
