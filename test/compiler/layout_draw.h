// Draws a job and a layout for it, whatever the model.
#pragma once

#include "runtime/io/json.h"
#include "test/compiler/dice.h"

namespace lockstep::testing {

// LOCKSTEP_DRAWS sets how many a test makes. Draw N is the same whatever that is.
int draw_count();

// Draws from this seed on have context ranks too, and from the second on also experts.
inline constexpr int kContextSeeds = 100000;
inline constexpr int kExpertSeeds = 200000;

struct DrawnHeads {
  int query, key_value, size, grains;
  std::vector<int> degrees;
};

class LayoutDraw : protected Dice {
 public:
  Json job;  // What is computed.
  Json layout;
  bool suits_manual_trainer = true;

 protected:
  // Draws the layout, but for the job's plan.
  explicit LayoutDraw(int seed);

  void draw_job();
  // Each is one entry of a plan, as a job spells it.
  std::string draw_weight_split();
  std::string draw_annotation(const std::string& placement);
  std::string draw_placement();

  DrawnHeads heads_;
  int chunks_ = 1;
  int layers_ = 0;
  int context_ = 0;  // Zero for a seed below kContextSeeds.
  int expert_ranks_ = 1;

 private:
  void draw_pipeline(int stages);
  void draw_sharding(int data);
  void draw_recompute();

  int rows_at_once_ = 0;
};

}  // namespace lockstep::testing
