#include "compiler/planner/prediction.h"

namespace lockstep::planner {
namespace {

using FunctionPrices = std::map<const plan::Function*, FunctionPrice>;

StepTime own_time(const plan::Stage& stage, const FunctionPrices& prices) {
  StepTime time = {.update = prices.at(update_of(stage)).seconds};
  for (const plan::Task& task : stage.schedule()) {
    const FunctionPrice& price = prices.at(&stage.functions(task.function()));
    time.compute += static_cast<double>(task.count()) * price.kernels;
    time.communication += static_cast<double>(task.count()) * (price.seconds - price.kernels);
  }
  return time;
}

}  // namespace

absl::StatusOr<Prediction> predict(const plan::Plan& plan, const Prices& prices) {
  FunctionPrices of_function;
  Prediction prediction;
  double all_ranks = 0;
  for (int index = 0; index < plan.stages_size(); ++index) {
    const plan::Stage& stage = plan.stages(index);
    for (const plan::Function& function : stage.functions()) {
      of_function[&function] = prices.of(index, function);
    }
    const StepTime own = own_time(stage, of_function);
    prediction.time = own.total() > prediction.time.total() ? own : prediction.time;
    all_ranks += own.total() * static_cast<double>(prices.layout.ranks_per_stage());
  }
  const auto function_cost = [&](const plan::Function& function) {
    return of_function.at(&function).seconds;
  };
  ASSIGN_OR_RETURN(prediction.stages,
                   verifier::simulate(plan, function_cost, [&](const verifier::Site& site) {
                     return prices.of(site.stage, site.instruction());
                   }));
  double end = prices.on_shared_cores(all_ranks);
  for (const verifier::StageTimes& times : prediction.stages) {
    end =
        std::max(end, times.end + prediction.time.compute * prices.fill.straggling(prices.layout));
  }
  prediction.time.waiting = std::max(end - prediction.time.total(), 0.0);
  return prediction;
}

}  // namespace lockstep::planner
