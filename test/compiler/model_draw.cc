#include "test/compiler/model_draw.h"

#include "frontend/module_search.h"
#include "models/registry.h"
#include "test/compiler/drawn_model.h"
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {

ModelDraw::ModelDraw(int seed) : LayoutDraw(seed) {
  register_model("drawn", make_drawn_model);
  model = {{"model_type", "drawn"},
           {"seed", seed + 1},
           {"num_hidden_layers", layers_},
           {"num_attention_heads", heads_.query},
           {"num_key_value_heads", heads_.key_value},
           {"head_dim", heads_.size}};
  draw_job();
  job.update(task_keys(one_of({"dpo", "sft", "pretrain"})));
  job.update({{"do_eval", chance(2)},
              {"eval_iters", 1},
              {"scale_loss", 4},
              {"bf16", seed % 3 == 1},
              {"fp16", seed % 3 == 2}});
  if (chance(6)) {
    layout["parallelize"] = "auto";
    return;
  }
  const std::unique_ptr<LanguageModel> modules = make_drawn_model({.object = model});
  draw_plan(*modules);
  if (chunks_ > 1 && chance(2)) {
    draw_split_points(*modules);
  }
}

void ModelDraw::draw_plan(Module& root) {
  Json& plan = layout["parallelize"]["mp_config"]["parallelize_plan"] = Json::object();
  const int rarity = one_of<int>({2, 4, 12});
  for (Module* module : modules_where(root, &Module::is_called)) {
    if (module->splittable_weight() && !chance(3)) {
      plan[module->path()].push_back(draw_weight_split());
    }
    while (chance(rarity)) {
      // The head's result and an embedding's input have no features.
      const bool has_features = !module->path().starts_with("embedding") &&
                                module->path() != "positions" && module->path() != "head";
      const std::string placement = draw_placement();
      if (has_features || placement != "(Shard(2))") {
        plan[module->path()].push_back(draw_annotation(placement));
      }
    }
  }
}

void ModelDraw::draw_split_points(Module& root) {
  const std::vector<Module*> modules = modules_where(root, [](Module& module) {
    return module.is_called() && !module.path().starts_with("shared");
  });
  Json& points = layout["parallelize"]["pp_config"]["split_spec"] = Json::object();
  while (std::ssize(points) < chunks_ - 1) {
    const std::string path = one_of(modules)->path();
    points[path] = one_of({"BEGINNING", "END"});
  }
}

}  // namespace lockstep::testing
