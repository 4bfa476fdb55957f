#include "models/imported/description.h"

#include <set>

#include "common/step_names.h"

namespace lockstep::imported {
namespace {

constexpr int64_t kVersion = 1;
constexpr int64_t kLargestSize = int64_t{1} << 24;
constexpr size_t kLongestName = 1000;

// For each input, `t` is a tensor, `v` a vector, `m` a matrix, and `i` the ids or the positions.
struct Form {
  const char* name;
  Step::Op op;
  std::vector<std::string_view> inputs;  // Any if empty.
};

class Reader {
 public:
  // It throws where the JSON has another form.
  Description read(const Json& json) {
    require(json.at("version") == kVersion, "has a version that this release does not read");
    ModelFacts& facts = description_.facts;
    facts.heads = {size(json.at("heads").at(0)), size(json.at("heads").at(1))};
    facts.vocabulary = size(json.at("vocabulary"));
    json.at("redundant_tensors").get_to(facts.redundant_tensors);
    json.at("transposed_tensors").get_to(facts.transposed_tensors);
    facts.most_positions = optional_whole(json, "most_positions").value_or(facts.most_positions);
    if (const Json& unused = member(json, "unused_parameters"); !unused.empty()) {
      facts.notes.push_back(absl::StrCat(
          "the model's forward pass does not use ", unused.size(),
          " of its parameters, which are neither trained nor saved: ", excerpt(unused)));
    }
    for (const Json& weight : json.at("weights")) {
      read_weight(weight);
    }
    description_.steps = read_steps(json.at("steps"));
    require(description_.log_probs != 0, "has no head");
    return std::move(description_);
  }

 private:
  static void require(bool holds, const std::string& fault) {
    if (!holds) {
      throw std::invalid_argument(fault);
    }
  }

  static std::optional<double> optional_number(const Json& object, const char* key) {
    return member(object, key).is_null() ? std::nullopt : std::optional(object[key].get<double>());
  }

  static int64_t whole(const Json& json) {
    require(json.is_number_integer(), "has " + excerpt(json) + " for a whole number");
    return json;
  }

  static std::optional<int64_t> optional_whole(const Json& object, const char* key) {
    return member(object, key).is_null() ? std::nullopt : std::optional(whole(object[key]));
  }

  static int64_t size(const Json& json) {
    require(json.is_number_integer() && json >= 1 && json <= kLargestSize,
            "has the size " + excerpt(json));
    return json;
  }

  static std::string name(const Json& json) {
    std::string text = json;
    require(!text.empty() && text.size() <= kLongestName &&
                text.find(step_names::kPartMark) == std::string::npos,
            "has the name " + excerpt(json));
    return text;
  }

  void read_weight(const Json& json) {
    const std::string own = name(json.at("name"));
    ParameterOptions& options =
        description_.weights[own] = {.mean = json.value("mean", 0.0),
                                     .deviation = json.value("deviation", 0.0),
                                     .is_frozen = json.value("is_frozen", false)};
    std::ranges::transform(json.at("shape"), std::back_inserter(options.shape), size);
    const size_t rank = options.shape.size();
    require(rank == 1 || rank == 2, "has a weight of neither one nor two dimensions");
    options.decays = rank == 2;
    if (json.contains("values")) {
      const std::vector<float>& values = description_.facts.constants[own] =
          json["values"].get<std::vector<float>>();
      require(options.is_frozen &&
                  std::ssize(values) == options.shape[0] * (rank == 2 ? options.shape[1] : 1),
              "has a constant that does not fit its shape");
    }
  }

  char read_operand(const Json& json, Step& step) const {
    if (json.is_string()) {
      step.inputs.emplace_back(json.get<std::string>());
      require(description_.weights.contains(json), "lacks the weight " + excerpt(json));
      return description_.weights.at(json).shape.size() == 2 ? 'm' : 'v';
    }
    step.inputs.emplace_back(whole(json));
    require(made_.contains(json) && (json != description_.log_probs || json == kIds),
            "uses the tensor " + excerpt(json) + ", which no earlier step makes");
    return json == kIds || json == kPositions ? 'i' : 't';
  }

  std::vector<Step> read_steps(const Json& list) {
    std::vector<Step> steps;
    for (const Json& json : list) {
      require(description_.log_probs == 0, "goes on after its head");
      Step& step = steps.emplace_back();
      read_inputs(json, step);
      std::ranges::transform(json.at("outputs"), std::back_inserter(step.outputs), whole);
      step.op == Step::kCall ? read_call(json, step) : read_settings(json, step);
    }
    return steps;
  }

  void read_inputs(const Json& json, Step& step) const {
    static const Form forms[] = {
        {"call", Step::kCall, {"t", "i"}},        {"embedding", Step::kEmbedding, {"im"}},
        {"linear", Step::kLinear, {"tm", "tmv"}}, {"rowwise", Step::kRowwise, {}},
        {"angles", Step::kAngles, {""}},          {"attention", Step::kAttention, {"ttt"}},
        {"dropout", Step::kDropout, {"t"}},       {"head", Step::kHead, {"tm"}}};
    const Form* form = std::ranges::find(forms, json.at("op").get<std::string>(), &Form::name);
    require(form != std::end(forms), "has the unknown op " + excerpt(json["op"]));
    step.op = form->op;
    std::string kinds;
    for (const Json& operand : json.at("inputs")) {
      kinds += read_operand(operand, step);
    }
    require(form->inputs.empty() ? kinds.find('t') != std::string::npos
                                 : std::ranges::count(form->inputs, kinds) != 0,
            absl::StrCat("gives ", form->name, " the inputs ", excerpt(json["inputs"])));
    // A lookup is not checked against the table's size as it runs.
    if (step.op == Step::kEmbedding || step.op == Step::kHead) {
      const int64_t rows = description_.weights.at(std::get<std::string>(step.inputs[1])).shape[0];
      const ModelFacts& facts = description_.facts;
      require(step.inputs[0] == Operand(kPositions) ? rows >= facts.most_positions
                                                    : rows == facts.vocabulary,
              "has a table of the wrong length");
    }
  }

  void read_call(const Json& json, Step& step) {
    step.module = name(json.at("module"));
    if (json.contains("kind")) {
      step.kind = json["kind"] == "layer" ? ModuleKind::kLayer : ModuleKind::kAttention;
    }
    step.steps = read_steps(json.at("steps"));
    const auto is_made = [&](int64_t output) { return made_.contains(output); };
    require(!step.outputs.empty() && std::ranges::all_of(step.outputs, is_made),
            "has a call without results");
  }

  void read_settings(const Json& json, Step& step) {
    require(step.outputs.size() == 1 && made_.insert(step.outputs[0]).second,
            "has a step without one new result");
    step.is_own = json.value("is_own", false);
    step.padding = optional_whole(json, "padding");
    step.expression = json.value("expression", "");
    step.features =
        size(json.value(step.op == Step::kAttention ? "head_size" : "features", Json(1)));
    step.is_float32 = json.value("is_float32", false);
    step.frequencies = json.value("frequencies", std::vector<float>());
    step.probability = json.value("probability", 0.0);
    step.scores = {optional_number(json, "scale"), optional_whole(json, "window"),
                   optional_number(json, "cap")};
    step.temperature = optional_number(json, "temperature");
    description_.log_probs = step.op == Step::kHead ? step.outputs[0] : 0;
  }

  Description description_;
  std::set<int64_t> made_ = {kIds, kPositions};
};

}  // namespace

absl::StatusOr<Description> read_description(const Json& json, const std::string& place) {
  constexpr char kFix[] = ".\n  Import the model again, with this release.";
  try {
    return Reader().read(json);
  } catch (const std::invalid_argument& fault) {
    return refusal(place, ": the model's description ", fault.what(), kFix);
  } catch (const Json::exception& fault) {
    return refusal(place, ": the model's description is damaged: ", fault.what(), kFix);
  }
}

}  // namespace lockstep::imported
