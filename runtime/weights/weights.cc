#include "runtime/weights/weights.h"

#include <mutex>
#include <set>

#include "absl/strings/str_join.h"

#include "runtime/cpu/machine.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/engine/random.h"
#include "runtime/engine/shard.h"
#include "runtime/io/file.h"
#include "runtime/job/model_source.h"
#include "runtime/transport/processes.h"
#include "runtime/weights/adapter_files.h"
#include "runtime/weights/same_weights.h"
#include "runtime/weights/tied_head.h"

namespace lockstep {
namespace {

bool is_weight(const StateTensor& tensor) {
  const StateRole role = tensor.role;
  return role == StateRole::kParameter || role == StateRole::kReference ||
         role == StateRole::kRounded || role == StateRole::kFrozen;
}

absl::Status draw_weights(uint64_t seed, cpu::ThreadPool& pool, const StateTensor& tensor,
                          const ShardPiece& piece) {
  const RandomStream random(seed, tensor.name);
  const auto mean = static_cast<float>(tensor.mean);
  const auto deviation = static_cast<float>(tensor.deviation);
  pool.run(piece.block.rows, [&](int64_t row, int /*thread*/) {
    piece.row(row).for_each<float>(
        [&](int64_t index, float& weight) { weight = mean + deviation * random.normal(index); });
  });
  return absl::OkStatus();
}

absl::Status draw_all_weights(const KeyGroups<ModelKeys, DeviceKeys>& job, Cluster& cluster) {
  const int64_t threads = job.threads > 0 ? job.threads : cpu::available_cores();
  const auto threads_a_rank =
      static_cast<int>(std::max<int64_t>(threads / std::ssize(cluster.ranks()), 1));
  return cluster.on_every_rank([&](Rank& rank) -> absl::Status {
    std::optional<cpu::ThreadPool> pool;
    try {
      pool.emplace(threads_a_rank, false);
    } catch (const std::system_error&) {
      // The values are the same on any number of threads.
      pool.emplace(1, false);
    }
    return fill_tensors(rank, is_weight, std::bind_front(draw_weights, job.seed, std::ref(*pool)));
  });
}

// `rows` count in the whole tensor.
absl::Status clear_rows(Device& device, const StateTensor& tensor,
                        const std::vector<int64_t>& rows) {
  const TensorView& view = tensor.view;
  if (view.shape.size() != 2) {
    return absl::OkStatus();
  }
  const std::vector<std::byte> zeros(view.shape[1] * element_bytes(view.type));
  for (const int64_t row : rows) {
    if (row >= tensor.origin[0] && row < tensor.origin[0] + view.shape[0]) {
      RETURN_IF_ERROR(device.upload(Stream::kCompute, zeros,
                                    view.element((row - tensor.origin[0]) * view.shape[1])));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> is_finite(const Rank& rank, const StateTensor& tensor) {
  bool all = true;
  RETURN_IF_ERROR(read_shard(*rank.device, tensor, [&](const ShardPiece& piece) {
    piece.for_each<float>([&](int64_t /*index*/, float value) { all &= std::isfinite(value); });
    return absl::OkStatus();
  }));
  return all;
}

absl::Status read_model(const Program& program, Cluster& cluster, bool stays_tied,
                        std::ostream& log) {
  ASSIGN_OR_RETURN(const std::filesystem::path folder,
                   find_model(program.job, ModelPart::kWeights));
  ASSIGN_OR_RETURN(const WeightReader reader, open_starting_weights(program, folder));
  StoredTensors tensors(program);
  const bool wants_head = tensors.has(kHeadTensor);
  RETURN_IF_ERROR(match_head(program, reader, stays_tied, tensors, log));
  RETURN_IF_ERROR(check_tensors(tensors, folder, reader, program.redundant_tensors));
  RETURN_IF_ERROR(check_same_weights(tensors, reader));
  if (program.job.lora_path.empty() && is_file(folder / kAdapterConfigFile)) {
    log << "warning: " << folder.string()
        << " also holds an adapter, which transformers would load. It is not used.\n  To start "
           "with it, give this folder as lora_path too.\n";
  }
  if (wants_head && !tensors.has(kHeadTensor)) {
    log << "warning: " << folder.string() << ": the weights lack " << kHeadTensor
        << ", so the head starts at random, as in transformers.\n"
           "  If the head is meant to be the embedding, set tie_word_embeddings to true.\n";
  }
  return cluster.on_every_rank([&](Rank& rank) {
    cpu::ThreadPool pool(1, false);
    return fill_tensors(rank, is_weight, [&](const StateTensor& tensor, const ShardPiece& piece) {
      return tensors.has(tensor.name) ? tensors.read(reader, tensor.name, piece)
                                      : draw_weights(program.job.seed, pool, tensor, piece);
    });
  });
}

absl::Status read_adapter(const Program& program, Cluster& cluster) {
  ASSIGN_OR_RETURN(const std::filesystem::path file, find_adapter_weights(program.job));
  ASSIGN_OR_RETURN(const WeightReader reader, WeightReader::open_file(file));
  const StoredTensors tensors = adapter_tensors(program);
  RETURN_IF_ERROR(check_tensors(tensors, file, reader, {}, kAdapterConfigFile));
  RETURN_IF_ERROR(check_same_weights(tensors, reader));
  const auto is_adapter = [&](const StateTensor& tensor) {
    return is_weight(tensor) && tensors.has(tensor.name);
  };
  return cluster.on_every_rank([&](Rank& rank) {
    return fill_tensors(rank, is_adapter, [&](const StateTensor& tensor, const ShardPiece& piece) {
      return tensors.read(reader, tensor.name, piece);
    });
  });
}

}  // namespace

absl::Status check_tensors(const StoredTensors& tensors, const std::filesystem::path& folder,
                           const WeightReader& reader, const std::vector<std::string>& redundant,
                           const std::string& config) {
  const WeightWriter::Shapes& shapes = tensors.shapes();
  const std::string fix = absl::StrCat(".\n  Use the ", config, " that belongs to these weights.");
  for (const auto& [name, shape] : shapes) {
    const auto found = reader.tensors().find(name);
    if (found == reader.tensors().end()) {
      return refusal(folder.string(), ": the weights lack the tensor ", name, ", which ", config,
                     " calls for", fix);
    }
    if (found->second.shape != shape) {
      return refusal(found->second.file.string(), ": the tensor ", name, " has shape [",
                     absl::StrJoin(found->second.shape, ", "), "], but ", config, " calls for [",
                     absl::StrJoin(shape, ", "), "]", fix);
    }
  }
  for (const auto& [name, tensor] : reader.tensors()) {
    const auto ends_name = [&](const std::string& ending) { return name.ends_with(ending); };
    if (!shapes.contains(name) && std::ranges::none_of(redundant, ends_name)) {
      return refusal(tensor.file.string(), ": the tensor ", excerpt(name),
                     " has no place in the model that ", config, " describes", fix);
    }
  }
  return absl::OkStatus();
}

absl::Status fill_tensors(Rank& rank, absl::FunctionRef<bool(const StateTensor&)> is_filled,
                          WeightSource source) {
  std::map<std::tuple<std::string, Shape, Shape>, std::vector<const StateTensor*>> by_shard;
  for (const StateTensor& tensor : rank.engine->state()) {
    if (is_filled(tensor)) {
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

absl::Status read_owned_shards(const Rank& rank, const StoredTensors& tensors, StateRole role,
                               PieceSink sink) {
  for (const StateTensor& tensor : rank.engine->state()) {
    const bool is_frozen_weight =
        role == StateRole::kParameter && tensor.role == StateRole::kFrozen;
    if ((tensor.role == role || is_frozen_weight) && tensor.is_owner && tensors.has(tensor.name)) {
      RETURN_IF_ERROR(read_shard(
          *rank.device, tensor, [&](const ShardPiece& piece) { return sink(tensor.name, piece); }));
    }
  }
  return absl::OkStatus();
}

absl::Status initialize_weights(const Program& program, Cluster& cluster, bool stays_tied,
                                std::ostream& log) {
  RETURN_IF_ERROR(program.job.continue_training ? read_model(program, cluster, stays_tied, log)
                                                : draw_all_weights(program.job, cluster));
  RETURN_IF_ERROR(program.adapter && !program.adapter->is_new ? read_adapter(program, cluster)
                                                              : absl::OkStatus());
  const auto is_constant = [&](const StateTensor& tensor) {
    return program.constants.contains(tensor.name);
  };
  return cluster.on_every_rank([&](Rank& rank) {
    return fill_tensors(rank, is_constant, [&](const StateTensor& tensor, const ShardPiece& piece) {
      const std::vector<float>& values = program.constants.at(tensor.name);
      piece.for_each<float>([&](int64_t index, float& value) { value = values.at(index); });
      return absl::OkStatus();
    });
  });
}

absl::Status clear_padding_rows(const Program& program, Cluster& cluster) {
  if (program.job.continue_training || program.padding_rows.empty()) {
    return absl::OkStatus();
  }
  return cluster.on_every_rank([&](Rank& rank) {
    for (const StateTensor& tensor : rank.engine->state()) {
      const auto rows = program.padding_rows.find(tensor.name);
      if (is_weight(tensor) && rows != program.padding_rows.end()) {
        RETURN_IF_ERROR(clear_rows(*rank.device, tensor, rows->second));
      }
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<std::string> find_non_finite_weight(const Program& program, Cluster& cluster) {
  std::set<std::string> found;
  std::mutex found_mutex;
  RETURN_IF_ERROR(cluster.on_every_rank([&](Rank& rank) {
    for (const StateTensor& tensor : rank.engine->state()) {
      ASSIGN_OR_RETURN(const bool is_sound, is_weight(tensor) ? is_finite(rank, tensor) : true);
      if (!is_sound) {
        const std::lock_guard lock(found_mutex);
        found.insert(tensor.name);
      }
    }
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(const auto shared, Processes::current().share(Json(found).dump()));
  for (const std::string& text : shared) {
    found.merge(Json::parse(text).get<std::set<std::string>>());
  }
  // The earliest in the model's order, so that every layout names the same one.
  for (const auto& [name, shape] : program.unstacked(program.all_weights())) {
    if (found.contains(name)) {
      return name;
    }
  }
  return "";
}

}  // namespace lockstep
