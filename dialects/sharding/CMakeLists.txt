lockstep_tablegen(generated ops.td dialect.h.inc -gen-dialect-decls)
lockstep_tablegen(generated ops.td dialect.cc.inc -gen-dialect-defs)
lockstep_tablegen(generated ops.td attributes.h.inc -gen-attrdef-decls -attrdefs-dialect=dist)
lockstep_tablegen(generated ops.td attributes.cc.inc -gen-attrdef-defs -attrdefs-dialect=dist)
lockstep_tablegen(generated ops.td ops.h.inc -gen-op-decls)
lockstep_tablegen(generated ops.td ops.cc.inc -gen-op-defs)
lockstep_tablegen(generated interfaces.td interfaces.h.inc -gen-op-interface-decls)
lockstep_tablegen(generated interfaces.td interfaces.cc.inc -gen-op-interface-defs)

lockstep_library(sharding_dialect SOURCES ${generated} axes.cc dialect.cc factor_rule.cc syntax.cc
                 PUBLIC lockstep_mlir)
