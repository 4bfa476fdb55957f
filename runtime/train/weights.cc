#include "runtime/train/weights.h"

#include "absl/strings/str_join.h"

#include "runtime/job/model_source.h"
#include "runtime/train/random.h"
#include "runtime/train/shard.h"

namespace lockstep {
namespace {

bool is_weight(const StateTensor& tensor) {
  return tensor.role == StateRole::kParameter || tensor.role == StateRole::kFrozen;
}

WeightWriter::Shapes parameter_shapes(const Engine& engine) {
  WeightWriter::Shapes shapes;
  for (const StateTensor& tensor : engine.state()) {
    if (tensor.role == StateRole::kParameter) {
      shapes[tensor.name].assign(tensor.real_shape.begin(), tensor.real_shape.end());
    }
  }
  return shapes;
}

absl::Status check_checkpoint(const Program& program, const WeightWriter::Shapes& shapes,
                              const std::filesystem::path& folder, const WeightReader& reader) {
  constexpr char kFix[] = ".\n  Use the config.json that belongs to these weights.";
  for (const auto& [name, shape] : shapes) {
    const auto found = reader.tensors().find(name);
    if (found == reader.tensors().end()) {
      return refusal(folder.string(), ": the weights lack the tensor ", name,
                     ", which config.json calls for", kFix);
    }
    if (found->second.shape != shape) {
      return refusal(found->second.file.string(), ": the tensor ", name, " has shape [",
                     absl::StrJoin(found->second.shape, ", "), "], but config.json calls for [",
                     absl::StrJoin(shape, ", "), "]", kFix);
    }
  }
  for (const auto& [name, tensor] : reader.tensors()) {
    const auto ends_name = [&](const std::string& ending) { return name.ends_with(ending); };
    if (!shapes.contains(name) && std::ranges::none_of(program.redundant_tensors, ends_name)) {
      return refusal(tensor.file.string(), ": the tensor ", excerpt(name),
                     " has no place in the model that config.json describes", kFix);
    }
  }
  return absl::OkStatus();
}

using WeightSource = absl::FunctionRef<absl::Status(const StateTensor&, const ShardPiece&)>;

// A parameter and its frozen twin are filled together when they are the same shard.
absl::Status fill_weights(Rank& rank, WeightSource source) {
  std::map<std::tuple<std::string, Shape, Shape>, std::vector<const StateTensor*>> by_shard;
  for (const StateTensor& tensor : rank.engine->state()) {
    if (is_weight(tensor)) {
      by_shard[{tensor.name, tensor.origin, tensor.view.shape}].push_back(&tensor);
    }
  }
  for (const auto& [shard, tensors] : by_shard) {
    RETURN_IF_ERROR(write_shard(*rank.device, tensors, [&](const ShardPiece& piece) {
      return source(*tensors.front(), piece);
    }));
  }
  return absl::OkStatus();
}

absl::Status draw_weights(uint64_t seed, const StateTensor& tensor, const ShardPiece& piece) {
  const RandomStream random(seed, tensor.name);
  const auto mean = static_cast<float>(tensor.mean);
  const auto deviation = static_cast<float>(tensor.deviation);
  piece.for_each<float>(
      [&](int64_t index, float& weight) { weight = mean + deviation * random.normal(index); });
  return absl::OkStatus();
}

}  // namespace

absl::Status initialize_weights(const Program& program, Cluster& cluster) {
  if (!program.job.continue_training) {
    return cluster.on_every_rank([&](Rank& rank) {
      return fill_weights(rank, std::bind_front(draw_weights, program.job.seed));
    });
  }
  ASSIGN_OR_RETURN(const std::filesystem::path folder,
                   find_model(program.job, ModelPart::kWeights));
  ASSIGN_OR_RETURN(const WeightReader reader, WeightReader::open(folder));
  RETURN_IF_ERROR(
      check_checkpoint(program, parameter_shapes(*cluster.first().engine), folder, reader));
  return cluster.on_every_rank([&](Rank& rank) {
    return fill_weights(rank, [&](const StateTensor& tensor, const ShardPiece& piece) {
      return reader.read(tensor.name, piece.block, reinterpret_cast<float*>(piece.data),
                         piece.stride);
    });
  });
}

absl::Status save_weights(Cluster& cluster, const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const std::unique_ptr<WeightWriter> writer,
                   WeightWriter::create(file, parameter_shapes(*cluster.first().engine)));
  RETURN_IF_ERROR(cluster.on_every_rank([&](Rank& rank) {
    for (const StateTensor& tensor : rank.engine->state()) {
      if (tensor.role != StateRole::kParameter || !tensor.is_owner) {
        continue;
      }
      RETURN_IF_ERROR(read_shard(*rank.device, tensor, [&](const ShardPiece& piece) {
        return writer->write(tensor.name, piece.block, reinterpret_cast<float*>(piece.data),
                             piece.stride);
      }));
    }
    return absl::OkStatus();
  }));
  return writer->commit();
}

absl::StatusOr<std::string> find_non_finite_weight(Cluster& cluster) {
  const std::vector<StateTensor>& state = cluster.first().engine->state();
  // The earliest in the state's order, so that every layout names the same one.
  std::vector<size_t> first_by_rank(cluster.size(), state.size());
  RETURN_IF_ERROR(cluster.on_every_rank([&](Rank& rank) {
    size_t& first = first_by_rank[rank.index];
    for (size_t index = 0; index < first; ++index) {
      if (!is_weight(state[index])) {
        continue;
      }
      RETURN_IF_ERROR(
          read_shard(*rank.device, rank.engine->state()[index], [&](const ShardPiece& piece) {
            piece.for_each<float>([&](int64_t /*element*/, float value) {
              first = std::isfinite(value) ? first : index;
            });
            return absl::OkStatus();
          }));
    }
    return absl::OkStatus();
  }));
  const size_t first = std::ranges::min(first_by_rank);
  return first < state.size() ? state[first].name : "";
}

}  // namespace lockstep
