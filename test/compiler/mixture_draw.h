// Draws a mixture of experts, and a layout over all six axes.
#pragma once

#include "test/compiler/layout_draw.h"
#include "test/compiler/plain_fixture.h"

namespace lockstep::testing {

enum class Routers {
  kRandom,
  kAllTied,   // Every token chooses the first experts, and the others get none.
  kPairsTied  // Each even expert has the scores of the next.
};

class MixtureDraw : public LayoutDraw {
 public:
  // Any `index` from 0.
  explicit MixtureDraw(int index);

  Json model;
  Routers routers = Routers::kRandom;

 private:
  void draw_model();
  void draw_plan();
};

class MixtureFixture : public PlainFixture {
 protected:
  // A small job on a model whose routers are as asked.
  std::filesystem::path mixture_job(const Json& model, Routers routers);
};

}  // namespace lockstep::testing
