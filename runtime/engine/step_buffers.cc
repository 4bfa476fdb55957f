#include "runtime/engine/step_buffers.h"

#include <cstring>

#include "common/step_names.h"
#include "runtime/device/shards.h"
#include "runtime/engine/batch.h"

namespace lockstep {
namespace {

template <typename Element>
absl::Status download_into(Device& device, const TensorView& view, std::span<Element> elements) {
  if (view.data == nullptr || view.bytes() != std::ssize(std::as_bytes(elements))) {
    return failure("the step lacks an output that the trainer reads.");
  }
  return device.download(Stream::kCompute, view.data, std::as_writable_bytes(elements));
}

// `parts` are the tensor's of the rows and of the tokens. False if the sizes do not fit.
bool read_counts(std::span<const std::byte> input, const std::pair<Part, Part>& parts,
                 std::span<int32_t> counts) {
  const auto& [of_rows, of_tokens] = parts;
  if (counts.size_bytes() * of_rows.count != input.size()) {
    return false;
  }
  std::memcpy(counts.data(), input.data() + of_rows.index * counts.size_bytes(),
              counts.size_bytes());
  for (int32_t& count : counts) {
    count = static_cast<int32_t>(live_share(count, of_tokens.index, of_tokens.count));
  }
  return true;
}

}  // namespace

std::vector<int32_t> StepInputs::counts_in(const MicroBatch& batch, const TensorView& view) const {
  std::vector<int32_t> found(view.rows());
  for (const auto& [name, by_parts] : counts_) {
    for (const auto& [parts, counts] : by_parts) {
      if (counts.data() == view.live && batch.contains(name)) {
        read_counts(batch.at(name), parts, found);
      }
    }
  }
  return found;
}

const int32_t* StepInputs::live_counts(const std::string& name, int64_t rows, Part of_rows,
                                       Part of_tokens) {
  return counts_[name].try_emplace({of_rows, of_tokens}, rows).first->second.data();
}

const int32_t* StepInputs::labels_by_block(int64_t rows, int64_t blocks, Part of_rows) {
  return labels_by_block_.try_emplace({of_rows, rows * blocks}, rows * blocks).first->second.data();
}

absl::Status StepInputs::upload(Device& device, const MicroBatch& batch) {
  for (auto& [key, counts] : labels_by_block_) {
    const auto found = batch.find(batch_names::kLabelsByBlock);
    if (found == batch.end() || !read_counts(found->second, {key.first, {}}, counts)) {
      return failure("the step cuts its rows into other blocks than the job does.");
    }
  }
  for (const auto& [name, bytes] : batch) {
    RETURN_IF_ERROR(upload(device, name, bytes));
  }
  return absl::OkStatus();
}

absl::Status StepInputs::upload_schedule(Device& device, float learning_rate,
                                         int32_t update_number) {
  RETURN_IF_ERROR(
      upload(device, step_names::kLearningRate, std::as_bytes(std::span(&learning_rate, 1))));
  return upload(device, step_names::kUpdateNumber, std::as_bytes(std::span(&update_number, 1)));
}

absl::Status StepInputs::upload(Device& device, const std::string& name,
                                std::span<const std::byte> bytes) {
  const auto view = views_.find(name);
  if (view == views_.end()) {
    return absl::OkStatus();
  }
  if (view->second.bytes() != std::ssize(bytes)) {
    return failure("the input ", name, " has ", bytes.size(), " bytes, but the step takes ",
                   view->second.bytes(), ".");
  }
  for (auto& [parts, counts] : counts_[name]) {
    if (!read_counts(bytes, parts, counts)) {
      return failure("the input ", name, " does not have a count for each row of a tensor.");
    }
  }
  return device.upload(Stream::kCompute, bytes, view->second.data);
}

absl::StatusOr<UpdateResult> StepOutputs::download(Device& device) const {
  UpdateResult result;
  RETURN_IF_ERROR(download_into(device, gradient_norm, std::span(&result.gradient_norm, 1)));
  result.faults.resize(faults.elements());
  RETURN_IF_ERROR(download_into(device, faults, std::span(result.faults)));
  if (recorded.data != nullptr) {
    result.recorded.resize(step_names::kRecordedWords);
    RETURN_IF_ERROR(download_into(device, recorded, std::span(result.recorded)));
  }
  for (const Metric& metric : metrics) {
    result.metrics.push_back({metric.name, metric.mean_over, {}});
    RETURN_IF_ERROR(download_into(device, metric.sum, std::span(&result.metrics.back().sum, 1)));
  }
  return result;
}

absl::StatusOr<std::vector<MetricSum>> StepOutputs::take_parts(Device& device) const {
  std::vector<MetricSum> sums;
  for (const Metric& metric : metrics) {
    WideSum& sum = sums.emplace_back(MetricSum{metric.name, metric.mean_over, {}}).sum;
    const auto part = std::ranges::find(parts, metric.name, &MetricPart::name);
    if (part == parts.end()) {
      return failure("the step lacks a sum for the metric ", metric.name, ".");
    }
    RETURN_IF_ERROR(part->counts ? download_into(device, part->sum, std::span(&sum, 1))
                                 : absl::OkStatus());
    RETURN_IF_ERROR(device.launch(Stream::kCompute, {"clear", {}, {part->sum}}));
  }
  return sums;
}

}  // namespace lockstep
