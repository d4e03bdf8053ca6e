# Defines tbe::precompiled, a static library of the common CPU kernels. It is built only if something links it.
include_guard(GLOBAL)

# The kernels are optimised in every build type, and can run on OpenMP's threads where the compiler has them.
add_library(tbe_precompiled_settings INTERFACE)
target_link_libraries(tbe_precompiled_settings INTERFACE tbe::tbe)
target_compile_definitions(tbe_precompiled_settings INTERFACE TBE_DETAIL_PRECOMPILED)
target_compile_options(tbe_precompiled_settings INTERFACE -O3)
find_package(OpenMP QUIET COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(tbe_precompiled_settings INTERFACE OpenMP::OpenMP_CXX)
endif()

add_library(tbe_precompiled STATIC EXCLUDE_FROM_ALL)
add_library(tbe::precompiled ALIAS tbe_precompiled)
target_link_libraries(tbe_precompiled PUBLIC tbe::tbe PRIVATE tbe_precompiled_settings)
target_compile_definitions(tbe_precompiled INTERFACE TBE_DETAIL_PRECOMPILED)

# Each part is a target, so that the demo can build only those that it needs.
foreach(tbe_part model lookups updates variants serving)
  add_library(tbe_precompiled_${tbe_part} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/${tbe_part}.cpp)
  target_link_libraries(tbe_precompiled_${tbe_part} PRIVATE tbe_precompiled_settings)
  target_compile_definitions(tbe_precompiled_${tbe_part} INTERFACE TBE_DETAIL_PRECOMPILED)
  set_target_properties(tbe_precompiled_${tbe_part} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_sources(tbe_precompiled PRIVATE $<TARGET_OBJECTS:tbe_precompiled_${tbe_part}>)
endforeach()
