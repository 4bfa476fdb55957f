lockstep_tablegen(generated ops.td dialect.h.inc -gen-dialect-decls)
lockstep_tablegen(generated ops.td dialect.cc.inc -gen-dialect-defs)
lockstep_tablegen(generated base.td enums.h.inc -gen-enum-decls)
lockstep_tablegen(generated base.td enums.cc.inc -gen-enum-defs)
lockstep_tablegen(generated ops.td attributes.h.inc -gen-attrdef-decls -attrdefs-dialect=ls)
lockstep_tablegen(generated ops.td attributes.cc.inc -gen-attrdef-defs -attrdefs-dialect=ls)
lockstep_tablegen(generated ops.td ops.h.inc -gen-op-decls)
lockstep_tablegen(generated ops.td ops.cc.inc -gen-op-defs)
lockstep_tablegen(generated interfaces.td interfaces.h.inc -gen-op-interface-decls)
lockstep_tablegen(generated interfaces.td interfaces.cc.inc -gen-op-interface-defs)

lockstep_library(tensor_dialect
  SOURCES ${generated} dialect.cc expert_rules.cc factor_rules.cc gradient_rules.cc rowwise.cc rowwise_rules.cc
  PUBLIC lockstep_rowwise lockstep_sharding_dialect)
