#include "models/registry.h"

#include <map>

#include "absl/strings/str_join.h"

#include "common/check.h"
#include "models/chatglm2/model.h"
#include "models/gpt2/model.h"
#include "models/llama/families.h"
#include "models/llama/model.h"

namespace lockstep {
namespace {

template <typename Model, auto kReadConfig>
absl::StatusOr<std::unique_ptr<LanguageModel>> make(const JsonDocument& document) {
  ASSIGN_OR_RETURN(const auto config, kReadConfig(document));
  return std::make_unique<Model>(config);
}

std::map<std::string, ModelMaker> built_in_models() {
  std::map<std::string, ModelMaker> models = {
      {"chatglm", make<chatglm2::ConditionalGeneration, chatglm2::read_config>},
      {"gpt2", make<gpt2::HeadModel, gpt2::read_config>}};
  for (const llama::Family& family : llama::families()) {
    models[family.model_type] = make<llama::CausalLanguageModel, llama::read_family_config>;
  }
  return models;
}

struct Registry {
  std::map<std::string, ModelMaker> models = built_in_models();
  std::map<std::string, TokenLoss> token_losses;
  std::map<std::string, PairLoss> pair_losses;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

template <typename Map>
std::vector<std::string> names_in(const Map& map) {
  std::vector<std::string> names;
  std::ranges::transform(map, std::back_inserter(names),
                         [](const auto& entry) { return entry.first; });
  return names;
}

}  // namespace

void register_model(const std::string& model_type, ModelMaker maker) {
  registry().models[model_type] = std::move(maker);
}

void register_token_loss(const std::string& loss_type, TokenLoss loss) {
  LOCKSTEP_CHECK(std::ranges::count(kPairLosses, loss_type) == 0);
  registry().token_losses[loss_type] = std::move(loss);
}

void register_pair_loss(const std::string& loss_type, PairLoss loss) {
  LOCKSTEP_CHECK(std::ranges::count(kPairLosses, loss_type) == 0);
  registry().pair_losses[loss_type] = std::move(loss);
}

std::vector<std::string> model_types() { return names_in(registry().models); }

absl::StatusOr<std::unique_ptr<LanguageModel>> make_model(const JsonDocument& config) {
  const Json type = config.object.value("model_type", Json());
  const auto found = registry().models.find(type.is_string() ? type.get<std::string>() : "");
  if (found == registry().models.end()) {
    return refusal(config.place("model_type"), ": model_type ", excerpt(type),
                   " is not one that this program has.\n  Use one of: ",
                   absl::StrJoin(model_types(), ", "), ".");
  }
  return found->second(config);
}

absl::Status check_loss_type(const LossKeys& job) {
  const bool has_pairs = task_named(job.task).row_form == RowForm::kPairs;
  std::vector<std::string> names =
      has_pairs ? names_in(registry().pair_losses) : names_in(registry().token_losses);
  if (!job.has_own_loss() || std::ranges::count(names, job.loss_type) != 0) {
    return absl::OkStatus();
  }
  if (has_pairs) {
    names.insert(names.begin(), kPairLosses.begin(), kPairLosses.end());
  }
  return refusal(
      job.settings.cite("loss_type"), " is not a loss that this program has for ", job.task,
      ".\n  ", names.empty() ? "Remove the key" : "Use one of: " + absl::StrJoin(names, ", "), ".");
}

const TokenLoss& own_token_loss(const LossKeys& job) {
  return registry().token_losses.at(job.loss_type);
}
const PairLoss& own_pair_loss(const LossKeys& job) {
  return registry().pair_losses.at(job.loss_type);
}

}  // namespace lockstep
