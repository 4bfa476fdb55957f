// The meaning of a plan's messages, for all that read one.
#pragma once

#include "runtime/abi/plan.pb.h"
#include "runtime/engine/engine.h"
#include "runtime/transport/mesh.h"

namespace lockstep {

// The instructions that are not kernels.
namespace plan_ops {

inline constexpr char kAllReduce[] = "all_reduce";
inline constexpr char kReduceScatter[] = "reduce_scatter";
inline constexpr char kAllGather[] = "all_gather";
inline constexpr char kAllToAll[] = "all_to_all";
inline constexpr char kSend[] = "send";
inline constexpr char kReceive[] = "receive";
inline constexpr char kFinish[] = "finish";

}  // namespace plan_ops

bool is_collective(const plan::Instruction& instruction);
// A send or a receive.
bool is_transfer(const plan::Instruction& instruction);
inline bool starts_work(const plan::Instruction& instruction) {
  return is_collective(instruction) || is_transfer(instruction);
}

// One of the instructions that runtime/experts runs.
bool is_on_experts(const plan::Instruction& instruction);
inline bool sends_tokens(const plan::Instruction& instruction) {
  return !instruction.peers().axes().empty();
}
// What it sends to its peers and gets back from them, for full rows and an even routing.
int64_t travelling_bytes(const plan::Instruction& instruction);

inline bool is_metric_sum(const plan::Global& global) {
  return global.role() == plan::Global::SUM && !global.source().empty();
}

ElementType element_type_of(const plan::Buffer& buffer);
int64_t bytes_of(const plan::Buffer& buffer);
// Of a collective's or transfer's tensors on one rank, on the side where they are larger.
int64_t payload_bytes(const plan::Instruction& instruction);

// The attribute's first value, or -1 if there is none.
int64_t attribute_of(const plan::Instruction& instruction, const char* name);

int64_t size_of(const plan::Group& group);
RankGroup ranks_of(const plan::Group& group, int rank);
// Of a group that shares rows: its context ranks, and the tensor ranks within those.
struct RowSharers {
  RowSharers(const plan::Group& group, int64_t tensor_degree);

  plan::Group of_blocks;
  plan::Group of_tokens;
};
// A collective's ranks on all of its stages, or a transfer's peer.
RankGroup members_of(const Layout& layout, const plan::Instruction& instruction, int rank);

// See Transport::adds_up.
using AddsUp = absl::FunctionRef<bool(ElementType parts, ElementType result)>;
// Whether it is an all-reduce that is left to the transport.
bool is_native_sum(const plan::Instruction& instruction, AddsUp adds_up);
// Visits the route of each of the rank's collectives and transfers.
void for_each_route(const plan::Plan& plan, int rank, AddsUp adds_up,
                    absl::FunctionRef<void(const Route&, RouteUse)> visit);

// By their names, the weights that are stacks of experts, with the matrices of one expert.
std::map<std::string, WeightList> stacks_of(const plan::Plan& plan);

Layout layout_of(const plan::Plan& plan);
void set_layout(const Layout& layout, plan::Plan& plan);

// The plan must have a sampler.
SamplerShape sampler_shape_of(const plan::Plan& plan);
void set_sampler_shape(const SamplerShape& shape, plan::Plan& plan);

MemoryUse memory_of(const plan::Stage& stage);
std::vector<MemoryUse> memory_by_stage(const plan::Plan& plan);

// Null if the stage has none.
const plan::Function* update_of(const plan::Stage& stage);

}  // namespace lockstep
