lockstep_generate_messages(events)

lockstep_library(train
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/events.pb.cc batch.cc checkpoint.cc checkpoint_folder.cc
          cluster.cc comparison.cc cpu_ranks.cc devices.cc digest.cc earlier_run.cc evaluation.cc
          event_file.cc finished_run.cc gpu_ranks.cc gradient_scales.cc identity.cc
          job_corpus.cc job_data.cc job_rows.cc job_task.cc job_text.cc memory_use.cc preparation.cc
          carried_files.cc dataset_card.cc dataset_info.cc dataset_splits.cc hub_dataset.cc
          host_copies.cc profiler.cc progress.cc recipe.cc reference_cache.cc run_folder.cc
          run_state.cc saved_model.cc schedule.cc shard.cc step_buffers.cc step_fault.cc stepper.cc
          stop_signal.cc stored_tensors.cc tied_head.cc trainer.cc wandb_run.cc weights.cc
  PUBLIC lockstep_data lockstep_job lockstep_transport
  PRIVATE lockstep_cpu lockstep_gpu lockstep_protobuf lockstep_python PkgConfig::XxHash
          absl::time)
