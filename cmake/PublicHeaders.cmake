# The headers that are installed. Programs rely on them, so none is ever taken off this list.
# test/installed compiles each alone, which fails if it includes one that is not here.

set(public_headers
  common/check.h common/element_type.h common/installation.h common/numerics.h
  common/pipeline_schedule.h common/status.h common/step_names.h common/suggest.h
  compiler/commands.h
  frontend/experts.h frontend/functions.h frontend/lora.h
  frontend/graph.h frontend/layers.h frontend/module.h frontend/module_search.h
  frontend/parallelize.h frontend/recompute.h frontend/split_points.h frontend/tensor.h
  models/chatglm2/config.h models/chatglm2/model.h models/config_reader.h models/gpt2/config.h
  models/gpt2/model.h models/language_model.h models/llama/config.h models/llama/model.h
  models/objectives/dpo.h models/objectives/next_token.h models/objectives/pair_losses.h
  models/objectives/token_inputs.h models/objective.h models/registry.h
  runtime/abi/batch_inputs.h
  runtime/io/descriptor.h runtime/io/encoding.h runtime/io/file.h runtime/io/folder_lock.h
  runtime/io/http.h runtime/io/hub.h runtime/io/hub_cache.h runtime/io/hub_client.h
  runtime/io/json.h runtime/io/json_syntax.h runtime/io/little_endian.h runtime/io/mapped_file.h
  runtime/io/pickle.h runtime/io/pytorch_file.h runtime/io/records.h runtime/io/safetensors.h
  runtime/io/safetensors_header.h runtime/io/temporary_file.h runtime/io/text_stream.h
  runtime/io/weight_files.h runtime/io/zip_archive.h
  runtime/job/grains.h runtime/job/job.h runtime/job/key_table.h runtime/job/keys.h
  runtime/job/known_models.h runtime/job/layout.h runtime/job/model_source.h runtime/job/settings.h
  runtime/job/options.h runtime/job/task.h runtime/job/values.h)
