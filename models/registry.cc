#include "models/registry.h"

#include "models/llama/model.h"

namespace lockstep {

absl::StatusOr<std::unique_ptr<LanguageModel>> make_model(const JsonDocument& config) {
  const Json type = config.object.value("model_type", Json());
  if (type == "llama") {
    ASSIGN_OR_RETURN(const llama::Config llama_config, llama::read_config(config));
    return std::make_unique<llama::CausalLanguageModel>(llama_config);
  }
  return refusal(config.place("model_type"), ": model_type ", excerpt(type),
                 " is not one that this version has.\n  Use a model of type \"llama\".");
}

}  // namespace lockstep
