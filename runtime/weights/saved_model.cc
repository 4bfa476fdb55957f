#include "runtime/weights/saved_model.h"

#include <cstring>

#include "runtime/io/file.h"
#include "runtime/io/safetensors_header.h"
#include "runtime/transport/processes.h"
#include "runtime/weights/adapter_files.h"
#include "runtime/weights/carried_files.h"
#include "runtime/weights/weights.h"

namespace lockstep {
namespace {

// A piece is three messages: its weight's name, its description and its floats. An empty name ends.
absl::Status send_pieces(const Rank& rank, const StoredTensors& tensors) {
  const absl::Status status = read_owned_shards(
      rank, tensors, StateRole::kParameter, [](const std::string& name, const ShardPiece& piece) {
        Processes::send_to_first(name);
        Processes::send_to_first({reinterpret_cast<const char*>(&piece), sizeof(piece)});
        Processes::send_to_first({reinterpret_cast<const char*>(piece.data),
                                  piece.block.rows * piece.stride * sizeof(float)});
        return absl::OkStatus();
      });
  Processes::send_to_first("");
  return status;
}

// It goes on after an error, as the sender would otherwise wait for ever.
absl::Status receive_pieces(int process, PieceSink sink) {
  absl::Status status;
  for (std::string name; !(name = Processes::receive_from(process)).empty();) {
    ShardPiece piece{};
    std::memcpy(&piece, Processes::receive_from(process).data(), sizeof(piece));
    std::string floats = Processes::receive_from(process);
    piece.data = reinterpret_cast<std::byte*>(floats.data());
    status.Update(sink(name, piece));
  }
  return status;
}

}  // namespace

std::string model_config_text(Json config, ElementType precision) {
  const char* half = precision == ElementType::kBfloat16 ? "bfloat16" : "float16";
  const char* type = precision == ElementType::kFloat32 ? "float32" : half;
  if (config.contains("dtype")) {
    config["dtype"] = type;
  }
  if (config.contains("torch_dtype") || !config.contains("dtype")) {
    config["torch_dtype"] = type;
  }
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

StoredTensors saved_tensors(const Program& program) {
  return program.adapter ? adapter_tensors(program) : StoredTensors(program);
}

const char* saved_weights_file(const Program& program) {
  return program.adapter ? kAdapterWeightsFile : kWeightsFile;
}

absl::Status write_saved_config(const Program& program, const std::filesystem::path& folder,
                                ElementType precision) {
  if (program.adapter) {
    return write_file(folder / kAdapterConfigFile, adapter_config_text(program));
  }
  return write_file(
      folder / "config.json",
      model_config_text(completed_config(program.job, program.model_config), precision));
}

absl::Status save_weights(const Program& program, Cluster& cluster,
                          const std::filesystem::path& folder) {
  Processes& processes = Processes::current();
  const bool is_writer = processes.index() == 0;
  const StoredTensors tensors = saved_tensors(program);
  // PEFT too keeps an adapter in float32.
  const ElementType type = program.adapter ? ElementType::kFloat32 : program.job.precision();
  std::unique_ptr<WeightWriter> writer;
  if (is_writer) {
    ASSIGN_OR_RETURN(
        writer, WeightWriter::create(folder / saved_weights_file(program), tensors.shapes(), type));
  }
  RETURN_IF_ERROR(processes.agree(absl::OkStatus()));
  const auto write = [&](const std::string& name, const ShardPiece& piece) {
    return tensors.write(*writer, name, piece);
  };
  RETURN_IF_ERROR(cluster.on_every_rank([&](Rank& rank) {
    if (!is_writer) {
      return send_pieces(rank, tensors);
    }
    absl::Status status = read_owned_shards(rank, tensors, StateRole::kParameter, write);
    for (int process = 1; process < processes.count(); ++process) {
      status.Update(receive_pieces(process, write));
    }
    return status;
  }));
  return processes.on_first([&] { return writer->commit(); });
}

}  // namespace lockstep
