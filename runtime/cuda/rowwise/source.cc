#include "runtime/cuda/rowwise/source.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "common/check.h"
#include "common/numerics.h"
#include "runtime/cuda/rowwise/arguments.h"
#include "runtime/cuda/rowwise/statements.h"

namespace lockstep::cuda {
namespace {

using generated::kPackSize;
using rowwise::Node;

constexpr int64_t kMostLanes = rowwise::kPartials / kPackSize;

constexpr char kKernel[] = R"(
extern "C" __global__ void __launch_bounds__(kThreads) %s(const Arguments arguments) {
%s}
)";

constexpr char kTeam[] = R"(const Team<%d> team(arguments);
const Group group = team.group;
if (!team.is_warp_live) return;
)";

constexpr char kSlots[] = R"(#pragma unroll
for (int slot = 0; slot < kPackSize; ++slot) {
const int index = first + slot;
%s}
)";

constexpr char kSlab[] = R"(Slab<%s, %d> slab(arguments);
if (slab.begin >= slab.end) return;
const int first = slab.first;
for (unsigned token = slab.begin; token < slab.end; ++token) {
const Group group = slab.group_of(token);
%s}
slab.store();
)";

// What one pass does with the values that it computes.
struct Uses {
  std::string before_pass, before_pack, for_slot, after_pack, after_pass;
};

// Only a pack at the end of a group can have slots without elements.
std::string if_element(int64_t width) {
  return width % kPackSize == 0 ? "" : absl::StrCat("if (index < ", width, ") ");
}

class Writer {
 public:
  // With `keeps_all`, each wide node has a pass and is kept in memory. That is slow to run, but the
  // source grows only with the number of nodes.
  Writer(const CallForm& form, bool keeps_all)
      : form_(form), expression_(form.merged_expression()) {
    for (int index = 0; index < std::ssize(expression_.nodes); ++index) {
      schedule(index, keeps_all);
    }
    lanes_ = count_lanes();
  }

  // Empty if it would have too many statements.
  std::optional<RowwiseSource> write() const {
    RowwiseSource source = {.kept_floats = kept_.floats, .site = first_site(expression_)};
    Statements of_groups(expression_, form_, kept_);
    Statements of_slabs(expression_, form_, kept_);
    if (!form_.total_type || !early_passes_.empty()) {
      source.text = absl::StrFormat(kKernel, kGroupsKernel, groups_body(of_groups));
      source.group_threads = lanes_;
    }
    if (form_.total_type) {
      absl::StrAppendFormat(&source.text, kKernel, kSlabsKernel, slabs_body(of_slabs));
      source.slab_threads = divide_up(expression_.result_width(0), kPackSize);
    }
    const bool is_cut_short = of_groups.are_too_many() || of_slabs.are_too_many();
    return is_cut_short ? std::nullopt : std::optional(std::move(source));
  }

 private:
  void schedule(int index, bool keeps_all) {
    const Node& node = expression_.nodes[index];
    int level = 0;
    for (const int operand : node.used()) {
      level = std::max(level, levels_[operand]);
    }
    const bool reduces = is_reduction(node.op);
    const bool is_kept =
        reduces ? form_.total_type.has_value() : keeps_all && node.width > 1 && !is_input(node.op);
    if (is_kept) {
      kept_.starts[index] = kept_.floats;
      kept_.floats += node.width;
    }
    if (reduces || is_kept) {
      const int64_t width = reduces ? expression_.nodes[node.operands[0]].width : node.width;
      early_passes_[{++level, width}].push_back(index);
    }
    levels_.push_back(level);
  }

  // Threads that share values must be in one warp. Otherwise each pack has a thread.
  int64_t count_lanes() const {
    int64_t widest = 1;
    for (const auto& [level_and_width, nodes] : early_passes_) {
      widest = std::max(widest, level_and_width.second);
    }
    for (size_t result = 0; result < expression_.results.size(); ++result) {
      widest = std::max(widest, expression_.result_width(result));
    }
    const int64_t packs = divide_up(widest, kPackSize);
    return early_passes_.empty() ? packs
                                 : std::min<int64_t>(std::bit_ceil<uint64_t>(packs), kMostLanes);
  }

  std::string groups_body(Statements& statements) const {
    std::string text = absl::StrFormat(kTeam, lanes_);
    for (const auto& [level_and_width, nodes] : early_passes_) {
      Uses uses;
      for (const int node : nodes) {
        if (is_reduction(expression_.nodes[node].op)) {
          reduce(node, statements, uses);
        } else {
          store(statements.computed(node), absl::StrCat("kept", node),
                statements.kept_elements(node) + ".store", uses);
          uses.after_pass += "__syncwarp();\n";
        }
      }
      text += pass(level_and_width.second, statements, uses);
    }
    return form_.total_type ? text : text + result_passes(statements);
  }

  // Results of one width share a pass, in which a thread loads before it stores. So a pointwise
  // result may replace an input.
  std::string result_passes(Statements& statements) const {
    std::map<int64_t, std::vector<size_t>> by_width;
    for (size_t result = 0; result < expression_.results.size(); ++result) {
      by_width[expression_.result_width(result)].push_back(result);
    }
    std::string text;
    for (const auto& [width, results] : by_width) {
      Uses uses;
      for (const size_t result : results) {
        const size_t tensor = expression_.inputs().size() + result;
        store(statements.value(expression_.results[result]), absl::StrCat("result", result),
              statements.tensor_elements(tensor, rowwise::Op::kToken, width) +
                  (statements.is_aligned(tensor, width) ? ".store_aligned" : ".store"),
              uses);
      }
      text += pass(width, statements, uses);
    }
    return text;
  }

  void reduce(int index, Statements& statements, Uses& uses) const {
    const Node& node = expression_.nodes[index];
    const std::string total = absl::StrCat("total", index);
    absl::StrAppendFormat(&uses.before_pass, "Partials<%s, %d> partials%d;\n",
                          node.op == rowwise::Op::kSum ? "Sum" : "Max", lanes_, index);
    absl::StrAppendFormat(&uses.for_slot, "%spartials%d.add(slot, %s);\n",
                          if_element(expression_.nodes[node.operands[0]].width), index,
                          statements.value(node.operands[0]));
    absl::StrAppendFormat(&uses.after_pass, "const float %s = partials%d.total();\n", total, index);
    if (kept_.starts.contains(index)) {
      absl::StrAppendFormat(&uses.after_pass, "if (team.is_live) %s.store(team.first, {{%s}});\n",
                            statements.kept_elements(index), total);
    }
    statements.define(index, total);
  }

  static void store(const std::string& value, const std::string& pack, const std::string& function,
                    Uses& uses) {
    absl::StrAppend(&uses.before_pack, "Pack ", pack, ";\n");
    absl::StrAppend(&uses.for_slot, pack, ".at[slot] = ", value, ";\n");
    absl::StrAppend(&uses.after_pack, "if (team.is_live) ", function, "(first, ", pack, ");\n");
  }

  std::string pass(int64_t width, Statements& statements, const Uses& uses) const {
    const Statements::Pass own = statements.take_pass();
    const int64_t stride = lanes_ * kPackSize;
    // Where nothing is stored between them, the loads of two packs can be in flight together.
    const std::string loop =
        width <= stride
            ? absl::StrFormat("if (const int first = team.first; first < %d) {\n", width)
            : absl::StrFormat(
                  "#pragma unroll %d\nfor (int first = team.first; first < %d; first += %d) {\n",
                  uses.after_pack.empty() ? 2 : 1, width, stride);
    return absl::StrCat(own.scalars, uses.before_pass, loop, own.packs, uses.before_pack,
                        absl::StrFormat(kSlots, own.elements + uses.for_slot), uses.after_pack,
                        "}\n", uses.after_pass);
  }

  std::string slabs_body(Statements& statements) const {
    const int64_t width = expression_.result_width(0);
    const std::string add = absl::StrCat(if_element(width), "slab.add(slot, ",
                                         statements.value(expression_.results.front()), ");\n");
    const Statements::Pass own = statements.take_pass();
    return absl::StrFormat(
        kSlab, form_.total_type == ElementType::kInt64 ? "long long" : "float", width,
        absl::StrCat(own.packs, own.scalars, absl::StrFormat(kSlots, own.elements + add)));
  }

  const CallForm& form_;
  const rowwise::Expression expression_;
  std::vector<int> levels_;  // For each node, how many passes must end before its value is known.
  // The nodes that are reduced or kept, by their level and the width of their pass.
  std::map<std::pair<int, int64_t>, std::vector<int>> early_passes_;
  KeptValues kept_;
  int64_t lanes_ = 1;
};

}  // namespace

RowwiseSource write_source(const CallForm& form) {
  std::optional<RowwiseSource> source = Writer(form, /*keeps_all=*/false).write();
  if (!source) {
    source = Writer(form, /*keeps_all=*/true).write();
  }
  LOCKSTEP_CHECK(source.has_value());
  return *std::move(source);
}

std::string_view rowwise_prelude() {
  return
#include "runtime/cuda/rowwise/prelude.inc"
      ;
}

}  // namespace lockstep::cuda
