#include "runtime/train/step_buffers.h"

#include <cstring>

#include "common/step_names.h"

namespace lockstep {
namespace {

template <typename Element>
absl::Status download_into(Device& device, const TensorView& view, std::span<Element> elements) {
  if (view.data == nullptr || view.bytes() != std::ssize(std::as_bytes(elements))) {
    return failure("the step lacks an output that the trainer reads.");
  }
  return device.download(Stream::kCompute, view.data, std::as_writable_bytes(elements));
}

}  // namespace

const int32_t* StepInputs::live_counts(const std::string& name, int64_t rows) {
  return counts_.try_emplace(name, rows).first->second.data();
}

absl::Status StepInputs::upload(Device& device, const MicroBatch& batch) {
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
  if (const auto counts = counts_.find(name); counts != counts_.end()) {
    std::memcpy(counts->second.data(), bytes.data(),
                std::min(bytes.size(), counts->second.size() * sizeof(int32_t)));
  }
  return device.upload(Stream::kCompute, bytes, view->second.data);
}

absl::StatusOr<UpdateResult> StepOutputs::download(Device& device,
                                                   const std::vector<StateTensor>& state) const {
  UpdateResult result;
  RETURN_IF_ERROR(download_into(device, gradient_norm, std::span(&result.gradient_norm, 1)));
  std::vector<int64_t> words(std::ranges::count(state, StateRole::kGradient, &StateTensor::role));
  RETURN_IF_ERROR(download_into(device, faults, std::span(words)));
  auto word = words.begin();
  for (const StateTensor& tensor : state) {
    if (tensor.role == StateRole::kGradient && *word++ != 0) {
      result.faults.push_back(tensor.name);
    }
  }
  for (const Metric& metric : metrics) {
    result.metrics.push_back({metric.name, metric.mean_over, {}});
    RETURN_IF_ERROR(download_into(device, metric.sum, std::span(&result.metrics.back().sum, 1)));
  }
  return result;
}

}  // namespace lockstep
