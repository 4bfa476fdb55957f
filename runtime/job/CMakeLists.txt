lockstep_library(job
                 SOURCES adapter.cc foreign_keys.cc generation_keys.cc grains.cc
                         job.cc key_table.cc keys.cc layout.cc
                         lora_keys.cc model_source.cc options.cc rate_curve.cc reading.cc remarks.cc
                         settings.cc task.cc translations.cc values.cc yaml.cc
                 PUBLIC lockstep_io
                 PRIVATE lockstep_model_families PkgConfig::Yaml)
