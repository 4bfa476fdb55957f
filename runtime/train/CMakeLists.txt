lockstep_library(train
  SOURCES batch.cc checkpoint.cc checkpoint_folder.cc cluster.cc comparison.cc cpu_ranks.cc
          devices.cc digest.cc earlier_run.cc evaluation.cc gpu_ranks.cc identity.cc job_data.cc
          memory_use.cc progress.cc run_folder.cc run_state.cc saved_model.cc schedule.cc shard.cc
          step_buffers.cc stepper.cc stop_signal.cc stored_tensors.cc trainer.cc weights.cc
  PUBLIC lockstep_data lockstep_job lockstep_transport
  PRIVATE lockstep_cpu lockstep_gpu PkgConfig::XxHash)
