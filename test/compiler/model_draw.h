// Draws a new model, a job on it, and a layout with a plan for its modules.
#pragma once

#include "frontend/module.h"
#include "test/compiler/layout_draw.h"

namespace lockstep::testing {

class ModelDraw : public LayoutDraw {
 public:
  // Registers the model's type. Seeds take the three precisions in turn.
  explicit ModelDraw(int seed);

  Json model;  // Its config.json.

 private:
  void draw_plan(Module& root);
  void draw_split_points(Module& root);
};

}  // namespace lockstep::testing
