# suffuse_dialect(Name name SOURCES ... LINKS ...) builds dialects/Name.
function(suffuse_dialect folder name)
  set(input ${folder}/${folder}.td)
  set(stem ${folder}/${folder})
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  foreach(part IN ITEMS "h;decls" "cpp;defs")
    list(POP_FRONT part suffix kind)
    suffuse_tablegen(${input} ${stem}Dialect.${suffix}.inc -gen-dialect-${kind} -dialect=${name})
    suffuse_tablegen(${input} ${stem}Ops.${suffix}.inc -gen-op-${kind})
    suffuse_tablegen(${input} ${stem}Types.${suffix}.inc -gen-typedef-${kind} -typedefs-dialect=${name})
    suffuse_tablegen(${input} ${stem}Attrs.${suffix}.inc -gen-attrdef-${kind} -attrdefs-dialect=${name})
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${stem}Enums.td)
      suffuse_tablegen(${stem}Enums.td ${stem}Enums.${suffix}.inc -gen-enum-${kind})
    endif()
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${stem}Interfaces.td)
      suffuse_tablegen(${stem}Interfaces.td ${stem}Interfaces.${suffix}.inc
                       -gen-op-interface-${kind})
    endif()
  endforeach()
  suffuse_library(Suffuse${folder}Dialect ${ARGN})
endfunction()

suffuse_dialect(Graph graph
  SOURCES Graph/Builder.cpp Graph/Graph.cpp Graph/GraphControlFlow.cpp
          Graph/GraphFolders.cpp Graph/GraphVerifiers.cpp)
suffuse_dialect(Grad grad SOURCES Grad/Grad.cpp LINKS SuffuseGraphDialect)
suffuse_dialect(Sampler sampler
  SOURCES Sampler/DiffusersConfig.cpp Sampler/Sampler.cpp Sampler/SamplerAttrs.cpp
          Sampler/SamplerRegions.cpp
  LINKS SuffuseGraphDialect)
suffuse_dialect(Dist dist
  SOURCES Dist/Dist.cpp Dist/DistAttrs.cpp Dist/Layout.cpp Dist/Require.cpp
          Dist/StageMap.cpp Dist/Transfer.cpp
  LINKS SuffuseGraphDialect SuffuseSharding)
suffuse_dialect(Plan plan
  SOURCES Plan/MemoryOrder.cpp Plan/Plan.cpp Plan/PlanKernel.cpp Plan/Position.cpp
          Plan/Winograd.cpp
  LINKS SuffuseDistDialect SuffuseGradDialect SuffuseBundle)
