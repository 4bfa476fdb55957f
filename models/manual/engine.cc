#include "common/step_names.h"
#include "models/manual/dpo_loss.h"
#include "models/manual/llama_passes.h"
#include "models/manual/manual_program.h"
#include "runtime/job/model_source.h"

namespace lockstep::manual {
namespace {

class ManualEngine final : public Engine {
 public:
  ManualEngine(std::shared_ptr<const Setup> setup, Device& device, Transport& transport,
               std::byte* arena)
      : setup_(std::move(setup)),
        job_(setup_->job),
        device_(device),
        groups_(setup_->layout, setup_->config.heads, transport.rank()),
        memory_(*setup_, groups_, arena),
        launch_(device, transport, memory_.workspace),
        passes_(*setup_, groups_, memory_, launch_) {}

  const std::vector<StateTensor>& state() const override { return memory_.state; }

  absl::Status accumulate_gradients(MicroBatchSource micro_batch) override {
    for (int64_t index = 0; index < setup_->layout.accumulation; ++index) {
      RETURN_IF_ERROR(memory_.inputs.upload(device_, micro_batch(index)));
      DpoLoss loss(job_, memory_, launch_);
      passes_.find_angles();
      if (!job_.reference_free) {
        passes_.forward(&Weight::reference);
        loss.take_reference();
      }
      passes_.forward(&Weight::value);
      passes_.backward(loss.take_policy());
    }
    return launch_.status();
  }

  absl::StatusOr<UpdateResult> update(float learning_rate, int32_t number) override {
    RETURN_IF_ERROR(memory_.inputs.upload_schedule(device_, learning_rate, number));
    reduce_and_clip();
    for (const Weight& weight : memory_.weights) {
      apply_adamw(weight);
    }
    RETURN_IF_ERROR(launch_.status());
    ASSIGN_OR_RETURN(UpdateResult result, memory_.outputs.download(device_, memory_.state));
    for (const TensorView& sum :
         {memory_.metric_sums, memory_.gradient_squares, memory_.outputs.faults}) {
      launch_("clear", {}, {sum});
    }
    RETURN_IF_ERROR(launch_.status());
    return result;
  }

 private:
  void reduce_and_clip() {
    launch_.all_reduce(groups_.data, memory_.metric_sums);
    for (const Weight& weight : memory_.weights) {
      launch_.all_reduce(groups_.data, weight.gradient);
      if (weight.is_split || groups_.tensor.index == 0) {
        launch_("accumulate_squares", {weight.gradient}, {memory_.gradient_squares});
      }
    }
    launch_.all_reduce(groups_.tensor, memory_.gradient_squares);
    launch_.all_reduce(groups_.world, memory_.outputs.faults);
    launch_("clip_scale", {memory_.gradient_squares, memory_.outputs.faults},
            {memory_.outputs.gradient_norm, memory_.clip_scale},
            {{"max_norm", job_.max_grad_norm}});
  }

  void apply_adamw(const Weight& weight) {
    launch_("adamw",
            {weight.gradient, memory_.clip_scale, memory_.inputs[step_names::kLearningRate],
             memory_.inputs[step_names::kUpdateNumber]},
            {weight.value, weight.first_moment, weight.second_moment},
            {{"beta1", job_.adam_beta1},
             {"beta2", job_.adam_beta2},
             {"epsilon", job_.adam_epsilon},
             {"weight_decay", weight.decays ? job_.weight_decay : 0}});
    launch_("clear", {}, {weight.gradient});
  }

  const std::shared_ptr<const Setup> setup_;
  const Job& job_;
  Device& device_;
  const Groups groups_;
  Memory memory_;
  Launcher launch_;
  LlamaPasses passes_;
};

}  // namespace

std::string missing_support(const Job& job, const JsonDocument& model_config) {
  if (model_config.object.value("model_type", Json()) != "llama") {
    return "it has only Llama";
  }
  if (!job.parallelize.is_null()) {
    return "it has only Megatron's split, and the job brings its own in `parallelize`";
  }
  const absl::StatusOr<llama::Config> config = llama::read_config(model_config);
  const absl::StatusOr<Layout> layout =
      config.ok() ? resolve_layout(job, config->heads) : config.status();
  if (layout.ok() && config->key_width() % layout->grains != 0) {
    return absl::StrCat("it cannot cut the ", config->key_width(), " features of K and V into ",
                        layout->grains, " equal grains");
  }
  return "";
}

absl::StatusOr<Program> make_program(const Job& job) {
  ASSIGN_OR_RETURN(const JsonDocument document, read_model_config(job));
  if (const std::string reason = missing_support(job, document); !reason.empty()) {
    return refusal(job.settings.cite("engine"), " cannot run this job: ", reason,
                   ".\n  Set engine to auto.");
  }
  ASSIGN_OR_RETURN(const llama::Config config, llama::read_config(document));
  ASSIGN_OR_RETURN(const Layout layout, resolve_layout(job, config.heads));
  const auto setup = std::make_shared<const Setup>(Setup{job, layout, config});
  const int64_t bytes = Memory(*setup, Groups(layout, config.heads, 0), nullptr).bytes();
  const auto make_engine = [setup, bytes](
                               Device& device,
                               Transport& transport) -> absl::StatusOr<std::unique_ptr<Engine>> {
    ASSIGN_OR_RETURN(std::byte* const arena, device.allocate_arena(bytes));
    return std::make_unique<ManualEngine>(setup, device, transport, arena);
  };
  return Program{job,   layout,     document.object, config.vocabulary, config.redundant_tensors(),
                 bytes, make_engine};
}

}  // namespace lockstep::manual
