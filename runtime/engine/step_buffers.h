// The device buffers through which an engine and the host talk during a step.
#pragma once

#include "runtime/engine/engine.h"

namespace lockstep {

// A rank's shard along one dimension.
struct Part {
  int64_t index = 0;
  int64_t count = 1;

  auto operator<=>(const Part&) const = default;
};

class StepInputs {
 public:
  void add(const std::string& name, const TensorView& view) { views_[name] = view; }
  const TensorView& operator[](const std::string& name) const { return views_.at(name); }

  // The host's copy of an input of counts, for TensorView::live. Uploads keep it current. A tensor
  // that has `rows` may hold only a part of the rank's rows, or of each row's tokens.
  const int32_t* live_counts(const std::string& name, int64_t rows, Part of_rows = {},
                             Part of_tokens = {});

  // The same for TensorView::live_by_block, of a tensor that is live up to the counts of labels.
  const int32_t* labels_by_block(int64_t rows, int64_t blocks, Part of_rows = {});

  // What the live counts of `view` will be once `batch` is uploaded.
  std::vector<int32_t> counts_in(const MicroBatch& batch, const TensorView& view) const;

  // Passes over tensors that the step has no input for.
  absl::Status upload(Device& device, const MicroBatch& batch);
  absl::Status upload_schedule(Device& device, float learning_rate, int32_t update_number);

 private:
  absl::Status upload(Device& device, const std::string& name, std::span<const std::byte> bytes);

  std::map<std::string, TensorView> views_;
  std::map<std::string, std::map<std::pair<Part, Part>, std::vector<int32_t>>> counts_;
  std::map<std::pair<Part, int64_t>, std::vector<int32_t>> labels_by_block_;  // Also by size.
};

struct StepOutputs {
  struct Metric {
    std::string name;
    std::string mean_over;
    TensorView sum;
  };

  // What this rank has added to a metric since the last update.
  struct MetricPart {
    std::string name;
    TensorView sum;
    bool counts = true;  // False if another rank has the same terms.
  };

  TensorView gradient_norm;
  TensorView faults;    // A word for each weight of the model, in order.
  TensorView recorded;  // May be null.
  std::vector<Metric> metrics;
  std::vector<MetricPart> parts;

  absl::StatusOr<UpdateResult> download(Device& device) const;
  // Reads the parts, in the order of the metrics, and clears them.
  absl::StatusOr<std::vector<MetricSum>> take_parts(Device& device) const;
};

}  // namespace lockstep
