lockstep_library(job
                 SOURCES foreign_keys.cc grains.cc job.cc key_table.cc keys.cc known_models.cc
                         layout.cc model_source.cc rate_curve.cc reading.cc remarks.cc settings.cc
                         translations.cc values.cc yaml.cc
                 PUBLIC lockstep_io
                 PRIVATE PkgConfig::Yaml)
