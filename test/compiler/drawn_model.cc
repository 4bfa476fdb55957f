// A block is a list of steps. Each adds a tensor to a pool, from any that are in it already, so
// tensors have many users or none, and the ops that a fusion would join lie near or far apart.
#include "test/compiler/drawn_model.h"

#include <cmath>
#include <numeric>

#include "frontend/functions.h"
#include "frontend/layers.h"
#include "models/config_reader.h"
#include "test/compiler/dice.h"

namespace lockstep::testing {
namespace {

constexpr double kEpsilon = 1e-5;
constexpr int64_t kMostPositions = 256;

// What every block may use, beside its input.
struct Context {
  const TokenBatch& batch;
  Tensor embedded;
  Tensor angles;
};

struct Sizes {
  int64_t width;
  int64_t inner_width;
  HeadCounts heads;
  int64_t head_size;
};

// Keeps a product about as large as its input.
double deviation_for(int64_t inputs) { return 1 / std::sqrt(inputs); }

using Unary = Tensor (*)(Tensor);
using Binary = Tensor (*)(Tensor, Tensor);

Unary draw_unary(Dice& dice) {
  return dice.one_of<Unary>(
      {silu, silu, gelu, center, log_sigmoid, [](Tensor x) { return -x; },
       [](Tensor x) { return x * 0.7 + 0.3; }, [](Tensor x) { return exp(-(x * x)); },
       [](Tensor x) { return log_complement(-(x * x) + -0.5); },
       [](Tensor x) { return x * (x > constant_like(0, x)); }, tanh, relu, exact_gelu, softmax,
       [](Tensor x) { return x * tanh(softplus(x)); },
       [](Tensor x) { return x * rsqrt(mean(square(x)) + 0.1); },
       [](Tensor x) { return type_as(sin(to_float32(x) - amax(x)), x); },
       [](Tensor x) { return cat({slice(x, 3, last_size(x)), -slice(x, 0, 3)}); }});
}

Binary draw_binary(Dice& dice) {
  return dice.one_of<Binary>({[](Tensor x, Tensor y) { return x + y; },
                              [](Tensor x, Tensor y) { return x - y; },
                              [](Tensor x, Tensor y) { return x * y * 0.5; },
                              [](Tensor x, Tensor y) { return x / (y * y + 1); },
                              [](Tensor x, Tensor y) { return x * (y > x); }, maximum,
                              [](Tensor x, Tensor y) { return x * sigmoid(mean(y)); }});
}

// A function as a module, which a plan can annotate and a pipeline can be cut at.
class Function : public Layer<Function> {
 public:
  Function(Module& parent, const std::string& name, Unary function)
      : Layer(parent, name), function_(function) {}

  Tensor forward(Tensor input) const { return function_(input); }

 private:
  Unary function_;
};

// Arithmetic on a parameter of any shape that broadcasts to groups of features.
class Modulation : public Layer<Modulation> {
 public:
  Modulation(Module& parent, const std::string& name, Dice& dice, int64_t groups, int64_t size)
      : Layer(parent, name),
        size_(size),
        weight_(*this, "weight",
                {.shape = dice.one_of<std::vector<int64_t>>(
                     {{1}, {size}, {groups, 1}, {groups, size}, {groups * size}}),
                 .mean = 0.5,
                 .deviation = 0.3}),
        of_weight_(dice.one_of<Unary>(
            {[](Tensor w) { return w; }, sigmoid, softmax, [](Tensor w) { return 1 + w * w; }})),
        of_groups_(dice.one_of<Unary>({[](Tensor x) { return x; }, center, softmax})) {}

  Tensor forward(Tensor input) const {
    const Tensor weight = input.graph().weight(weight_);
    const Tensor fitted = last_size(weight) > size_ ? unflatten(weight, size_) : weight;
    return flatten(of_groups_(unflatten(input, size_)) * of_weight_(fitted));
  }

 private:
  int64_t size_;
  Parameter weight_;
  Unary of_weight_;
  Unary of_groups_;
};

class Attention : public Layer<Attention> {
 public:
  // Its keys and values may come from another tensor than its queries.
  Attention(Module& parent, const std::string& name, Dice& dice, const Sizes& sizes,
            int64_t query_inputs, int64_t key_inputs)
      : Layer(parent, name),
        head_size_(sizes.head_size),
        query_(*this, "query", query_inputs, sizes.heads.query * head_size_,
               deviation_for(query_inputs), dice.chance(3)),
        key_value_(*this, "key_value", key_inputs,
                   std::vector(2, sizes.heads.key_value * head_size_), deviation_for(key_inputs),
                   dice.chance(3)),
        turning_(dice.one_of<Turning>({kNone, kHalves, kNeighbours})),
        dropout_(dice.chance(3) ? 0.2 : 0),
        options_{.scale = dice.chance(3) ? std::optional(0.3) : std::nullopt,
                 .window = dice.chance(3) ? std::optional(dice.up_to(20)) : std::nullopt,
                 .cap = dice.chance(3) ? std::optional(2.0) : std::nullopt} {}

  ModuleKind kind() const override { return ModuleKind::kAttention; }

  Tensor forward(Tensor asking, Tensor answering, const Context& context) const {
    const Tensor query = turned(query_(asking), context);
    const std::vector<Tensor> parts = key_value_(answering);
    return attention(query, turned(parts[0], context), parts[1], context.batch.key_limits,
                     head_size_, {context.batch.noise, dropout_}, options_);
  }

 private:
  enum Turning { kNone, kHalves, kNeighbours };

  Tensor turned(Tensor input, const Context& context) const {
    if (turning_ == kNone) {
      return input;
    }
    return turning_ == kHalves ? rotary(input, context.angles)
                               : interleaved_rotary(input, context.angles, head_size_);
  }

  int64_t head_size_;
  Linear query_;
  FusedLinear key_value_;
  Turning turning_;
  double dropout_;
  ScoreOptions options_;
};

// Weights that any block may use, so that they have several gradients, on several stages.
struct SharedLayers {
  Linear linear;
  RmsNorm norm;
};

class Block : public Layer<Block> {
 public:
  Block(Module& parent, const std::string& name, Dice* dice, const Sizes& sizes,
        const SharedLayers* shared)
      : Layer(parent, name), dice_(*dice), sizes_(sizes), shared_(*shared) {
    pool_ = {{sizes.width}, {sizes.width, /*is_used=*/true}};
    add_norm(use(kInput));
    for (int count = 1 + dice_.up_to(6); count > 0; --count) {
      add_anything();
    }
    add_residuals();
  }

  ModuleKind kind() const override { return ModuleKind::kLayer; }

  Tensor forward(Tensor input, const Context& context) const {
    Tensors tensors = {input, context.embedded};
    for (const Step& step : steps_) {
      step(tensors, context);
    }
    return tensors.back();
  }

 private:
  using Tensors = std::vector<Tensor>;
  using Step = std::function<void(Tensors&, const Context&)>;
  using Place = int;  // In the pool.

  struct Entry {
    int64_t width;
    bool is_used = false;
  };

  static constexpr Place kInput = 0;

  Place last() const { return static_cast<Place>(pool_.size()) - 1; }
  int64_t width_of(Place place) const { return pool_[place].width; }
  int64_t draw_width() { return dice_.chance(2) ? sizes_.width : sizes_.inner_width; }

  Place use(Place place) {
    pool_[place].is_used = true;
    return place;
  }

  Place pick() { return use(dice_.chance(2) ? last() : dice_.up_to(last() + 1) - 1); }

  Place pick_of_width(int64_t width) {
    std::vector<Place> places;
    for (Place place = 0; place <= last(); ++place) {
      places.insert(places.end(), width_of(place) == width ? 1 : 0, place);
    }
    return use(dice_.one_of(places));
  }

  template <typename Child, typename... Arguments>
  const Child& make(Arguments&&... arguments) {
    auto child = std::make_unique<Child>(*this, absl::StrCat("part", modules_.size()),
                                         std::forward<Arguments>(arguments)...);
    if (dice_.chance(8)) {
      child->freeze();
    }
    return static_cast<const Child&>(*modules_.emplace_back(std::move(child)));
  }

  Place add(int64_t width, std::function<Tensor(const Tensors&, const Context&)> compute) {
    steps_.emplace_back([compute = std::move(compute)](Tensors& tensors, const Context& context) {
      tensors.push_back(compute(tensors, context));
    });
    pool_.push_back({width});
    return last();
  }

  template <typename Callable>
  Place add_call(const Callable& callable, Place input, int64_t width) {
    return add(width, [&callable, input](const Tensors& tensors, const Context&) {
      return callable(tensors[input]);
    });
  }

  Place add_unary(Unary function, Place input) {
    return dice_.chance(2) ? add_call(make<Function>(function), input, width_of(input))
                           : add_call(*function, input, width_of(input));
  }

  Place add_binary(Binary function, Place left, Place right) {
    return add(width_of(left), [=](const Tensors& tensors, const Context&) {
      return function(tensors[left], tensors[right]);
    });
  }

  Place add_linear(Place input, int64_t width, double gain = 1) {
    const int64_t inputs = width_of(input);
    return add_call(make<Linear>(inputs, width, gain * deviation_for(inputs), dice_.chance(3)),
                    input, width);
  }

  Place add_norm(Place input) {
    const int64_t width = width_of(input);
    return dice_.chance(4) ? add_call(make<LayerNorm>(width, kEpsilon), input, width)
                           : add_call(make<RmsNorm>(width, kEpsilon), input, width);
  }

  void add_fused_linear(Place input) {
    const std::vector<int64_t> widths = {draw_width(), draw_width()};
    const auto& layer =
        make<FusedLinear>(width_of(input), widths, deviation_for(width_of(input)), dice_.chance(3));
    steps_.emplace_back([&layer, input](Tensors& tensors, const Context&) {
      std::ranges::copy(layer(tensors[input]), std::back_inserter(tensors));
    });
    pool_.insert(pool_.end(), {{widths[0]}, {widths[1]}});
  }

  // SwiGLU, in either order, and at times with something else between its two ops.
  void add_gate(Place input) {
    const int64_t width = draw_width();
    const Place gate = use(add_linear(input, width));
    const Place activated = use(add_unary(silu, gate));
    if (dice_.chance(4)) {
      add_unary(draw_unary(dice_), dice_.chance(2) ? gate : activated);
    }
    const Place up = dice_.chance(3) ? pick_of_width(width) : use(add_linear(input, width));
    const Binary multiply = [](Tensor x, Tensor y) { return x * y; };
    dice_.chance(2) ? add_binary(multiply, activated, up) : add_binary(multiply, up, activated);
  }

  void add_attention(Place asking) {
    const Place answering = dice_.chance(4) ? pick() : asking;
    const auto& layer = make<Attention>(dice_, sizes_, width_of(asking), width_of(answering));
    add(sizes_.heads.query * sizes_.head_size,
        [&layer, asking, answering](const Tensors& tensors, const Context& context) {
          return layer(tensors[asking], tensors[answering], context);
        });
  }

  void add_dropout(Place input) {
    add(width_of(input), [input](const Tensors& tensors, const Context& context) {
      return dropout(tensors[input], {context.batch.noise, 0.25});
    });
  }

  void add_modulation(Place input) {
    const int64_t width = width_of(input);
    const int64_t groups = std::gcd(width, dice_.one_of<int64_t>({1, 4, 6, 15}));
    add_call(make<Modulation>(dice_, groups, width / groups), input, width);
  }

  void add_shared(Place input) {
    if (dice_.chance(4)) {
      add(sizes_.width, [this, input](const Tensors& tensors, const Context&) {
        Tensor result = tensors[input];
        result.graph().with_reference_weights([&] { result = shared_.linear(result); });
        return result;
      });
      return;
    }
    dice_.chance(2) ? add_call(shared_.linear, input, sizes_.width)
                    : add_call(shared_.norm, input, sizes_.width);
  }

  void add_anything() {
    const Place input = pick();
    const int64_t width = width_of(input);
    const Place other = pick_of_width(width);
    dice_.one_of<std::function<void()>>({
        [&] { add_linear(input, draw_width()); },
        [&] { add_fused_linear(input); },
        [&] { add_unary(draw_unary(dice_), input); },
        [&] { add_binary(draw_binary(dice_), input, other); },
        [&] { add_norm(input); },
        [&] { add_norm(use(add_binary(operator+, input, other))); },
        [&] { add_gate(input); },
        [&] { add_attention(input); },
        [&] { add_dropout(input); },
        [&] { add_modulation(input); },
        [&] { add_modulation(use(add_linear(input, draw_width()))); },
        [&] { add_shared(width == sizes_.width ? input : kInput); },
    })();
  }

  // Most of what nothing has read goes into the result. The rest is dead, with its weights.
  void add_residuals() {
    const Place newest = last();
    Place sum = kInput;
    for (Place place = 0; place <= newest; ++place) {
      if (place == newest || (!pool_[place].is_used && !dice_.chance(8))) {
        sum = add_binary(operator+, sum, add_linear(place, sizes_.width, /*gain=*/0.2));
      }
    }
  }

  Dice& dice_;
  const Sizes sizes_;
  const SharedLayers& shared_;
  std::vector<Entry> pool_;
  std::vector<Step> steps_;
  std::vector<std::unique_ptr<Module>> modules_;
};

class DrawnModel : public LanguageModel {
 public:
  explicit DrawnModel(ConfigReader reader)
      : dice_(static_cast<int>(reader.size("seed"))),
        sizes_{.width = dice_.one_of<int64_t>({16, 24, 37, 48}),
               .inner_width = dice_.one_of<int64_t>({10, 32, 45, 96}),
               .heads = {reader.size("num_attention_heads"), reader.size("num_key_value_heads")},
               .head_size = reader.size("head_dim")},
        blocks_(*this, "blocks", reader.layer_count("num_hidden_layers"), &dice_, sizes_,
                &shared_) {}

  ModelFacts facts() const override { return {sizes_.heads, vocabulary_}; }
  ParallelConfig parallel_plan() const override { return {}; }

  Tensor label_log_probs(const TokenBatch& batch) const override {
    Tensor x = embedding_(batch.ids);
    x = x + positions_(batch.positions);
    const Context context = {
        batch, x, rotary_angles(batch.positions, plain_rotary_frequencies(1e4, sizes_.head_size))};
    for (const Block& block : blocks_) {
      x = block(x, context);
    }
    x = norms_first_ ? select_tokens(norm_(x), batch.label_places)
                     : norm_(select_tokens(x, batch.label_places));
    return head_(x, batch.label_ids);
  }

 private:
  // The members draw in the order in which they stand.
  Dice dice_;
  Sizes sizes_;
  int64_t vocabulary_ = 511 + dice_.up_to(30);
  bool norms_first_ = dice_.chance(2);
  Embedding embedding_{*this, "embedding", vocabulary_, sizes_.width, 0.3};
  Embedding positions_{*this, "positions", kMostPositions, sizes_.width, 0.3};
  SharedLayers shared_ = {
      {*this, "shared_linear", sizes_.width, sizes_.width, deviation_for(sizes_.width)},
      {*this, "shared_norm", sizes_.width, kEpsilon}};
  ModuleList<Block> blocks_;
  RmsNorm norm_{*this, "norm", sizes_.width, kEpsilon};
  LanguageHead head_{*this,
                     "head",
                     embedding_,
                     /*is_tied=*/dice_.chance(2),
                     {.cap = dice_.chance(4) ? std::optional(5.0) : std::nullopt,
                      .temperature = dice_.chance(4) ? std::optional(0.7) : std::nullopt}};
};

}  // namespace

std::unique_ptr<LanguageModel> make_drawn_model(const JsonDocument& config) {
  return std::make_unique<DrawnModel>(ConfigReader(config));
}

}  // namespace lockstep::testing
