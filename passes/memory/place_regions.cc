#include <deque>
#include <map>
#include <set>

#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_PLACEREGIONSPASS
#include "passes/passes.h.inc"

namespace {

// One micro-batch's copy of a region.
using Instance = std::pair<int64_t, int64_t>;

class RegionPlacer {
 public:
  explicit RegionPlacer(mlir::ModuleOp stage) : stage_(stage), symbols_(stage), builder_(stage) {}

  mlir::LogicalResult run() {
    auto schedule = symbols_.lookup<mlir::func::FuncOp>(step_names::kSchedule);
    if (!schedule || !stage_->hasAttr(ls::kArenaBytesName)) {
      return mlir::emitError(stage_.getLoc(), "run dist-schedule and ls-assign-buffers first");
    }
    form_regions();
    runs_ = llvm::to_vector(schedule.getOps<ls::RunOp>());
    // The update may use the regions' memory, as they are all free by then.
    int64_t start = 0;
    for (ls::RunOp run : runs_) {
      if (!function_of(run)) {
        return run.emitOpError("names no function");
      }
      start = std::max(start, arena_bytes(function_of(run)));
    }
    const int64_t end = std::max(place(start), arena_bytes(stage_));
    stage_->setAttr(ls::kArenaBytesName, builder_.getI64IntegerAttr(end));
    return mlir::success();
  }

 private:
  static int64_t arena_bytes(mlir::Operation* op) {
    return op->getAttrOfType<mlir::IntegerAttr>(ls::kArenaBytesName).getInt();
  }

  mlir::func::FuncOp function_of(ls::RunOp run) const {
    return symbols_.lookup<mlir::func::FuncOp>(run.getFunctionAttr().getAttr());
  }

  void form_regions() {
    llvm::MapVector<mlir::Operation*, std::set<llvm::StringRef>> users;
    for (mlir::Operation* op : step_ops(stage_)) {
      ls::GlobalOp global = ls::accessed_global(op, symbols_);
      const llvm::StringRef function = op->getParentOfType<mlir::func::FuncOp>().getName();
      if (global && global.getRole() == ls::Role::Carried) {
        users[global].insert(function);
      } else if (mlir::isa<dist::SendOp, dist::ReceiveOp, dist::FinishOp>(op)) {
        last_on_stream_[function] = op;
      }
    }
    std::map<std::set<llvm::StringRef>, int64_t> by_users;
    for (const auto& [global, functions] : users) {
      const auto [found, is_new] = by_users.try_emplace(functions, std::ssize(bytes_));
      if (is_new) {
        bytes_.push_back(0);
        for (const llvm::StringRef function : functions) {
          regions_of_[function].push_back(found->second);
        }
      }
      global->setAttr(ls::kRegionName, builder_.getI64IntegerAttr(found->second));
      global->setAttr(ls::kOffsetName, builder_.getI64IntegerAttr(bytes_[found->second]));
      bytes_[found->second] +=
          round_up(dist::byte_size(mlir::cast<ls::GlobalOp>(global).getType()), kBufferAlignment);
    }
    for (const auto& [function, regions] : regions_of_) {
      symbols_.lookup(function)->setAttr(ls::kRegionsName, builder_.getDenseI64ArrayAttr(regions));
    }
    stage_->setAttr(ls::kRegionBytesName, builder_.getDenseI64ArrayAttr(bytes_));
  }

  llvm::SmallVector<Instance> instances_of(ls::RunOp run) {
    return llvm::map_to_vector(regions_of_[run.getFunction()],
                               [&](int64_t region) { return Instance(region, run.getFirst()); });
  }

  // For each run, the instances that it is the last to need. A transfer needs its own until it is
  // finished.
  std::vector<llvm::SmallVector<Instance>> find_last_uses() {
    std::map<Instance, size_t> last_use;
    std::map<llvm::StringRef, std::deque<ls::RunOp>> in_flight;
    for (auto [index, run] : llvm::enumerate(runs_)) {
      ls::RunOp user = run;
      if (mlir::Operation* op = last_on_stream_.lookup(run.getFunction())) {
        std::deque<ls::RunOp>& started = in_flight[dist::stream_of(op)];
        if (!mlir::isa<dist::FinishOp>(op)) {
          started.push_back(run);
        } else if (!started.empty()) {
          user = started.front();
          started.pop_front();
        }
      }
      for (const Instance& instance : instances_of(user)) {
        last_use[instance] = index;
      }
    }
    std::vector<llvm::SmallVector<Instance>> ends(runs_.size());
    for (const auto& [instance, index] : last_use) {
      ends[index].push_back(instance);
    }
    return ends;
  }

  // Each instance takes the lowest gap that holds it. Returns the end.
  int64_t place(int64_t start) {
    constexpr int64_t kNoEnd = std::numeric_limits<int64_t>::max();
    std::map<int64_t, int64_t> gaps = {{start, kNoEnd}};
    std::map<Instance, int64_t> offsets;
    int64_t end = start;
    const auto ends = find_last_uses();
    for (auto [run, ending] : llvm::zip(runs_, ends)) {
      llvm::SmallVector<int64_t> own;
      for (const Instance& instance : instances_of(run)) {
        const int64_t bytes = bytes_[instance.first];
        const auto [found, is_new] = offsets.try_emplace(instance);
        own.push_back(found->second = is_new ? take(gaps, bytes) : found->second);
        end = std::max(end, own.back() + bytes);
      }
      if (!own.empty()) {
        run->setAttr(ls::kOffsetsName, builder_.getDenseI64ArrayAttr(own));
      }
      for (const Instance& instance : ending) {
        give_back(gaps, offsets.at(instance), bytes_[instance.first]);
      }
    }
    return end;
  }

  static int64_t take(std::map<int64_t, int64_t>& gaps, int64_t bytes) {
    const auto gap =
        llvm::find_if(gaps, [&](const auto& other) { return other.second - other.first >= bytes; });
    const auto [begin, end] = *gap;
    gaps.erase(gap);
    if (begin + bytes < end) {
      gaps[begin + bytes] = end;
    }
    return begin;
  }

  static void give_back(std::map<int64_t, int64_t>& gaps, int64_t begin, int64_t bytes) {
    auto gap = gaps.emplace(begin, begin + bytes).first;
    if (gap != gaps.begin() && std::prev(gap)->second == begin) {
      gap = std::prev(gaps.erase(gap));
      gap->second = begin + bytes;
    }
    if (const auto next = std::next(gap); next->first == gap->second) {
      gap->second = next->second;
      gaps.erase(next);
    }
  }

  mlir::ModuleOp stage_;
  const mlir::SymbolTable symbols_;
  mlir::Builder builder_;
  llvm::SmallVector<ls::RunOp> runs_;
  llvm::SmallVector<int64_t> bytes_;  // By region.
  std::map<llvm::StringRef, llvm::SmallVector<int64_t>> regions_of_;
  // By function: its transfer, or its last finish.
  llvm::DenseMap<llvm::StringRef, mlir::Operation*> last_on_stream_;
};

struct PlaceRegions : impl::PlaceRegionsPassBase<PlaceRegions> {
  void runOnOperation() override {
    for (const mlir::ModuleOp stage : ls::stages_of(getOperation())) {
      if (failed(RegionPlacer(stage).run())) {
        signalPassFailure();
      }
    }
  }
};

}  // namespace
}  // namespace lockstep
