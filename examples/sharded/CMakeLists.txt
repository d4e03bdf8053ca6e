add_library(tbe_shard_plan STATIC shard_plan.cpp)
target_link_libraries(tbe_shard_plan PUBLIC tbe_example_common)

add_executable(tbe_mlperf_plan mlperf_plan.cpp)
target_link_libraries(tbe_mlperf_plan PRIVATE tbe_shard_plan)
set_target_properties(tbe_mlperf_plan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "MPI was not found, so tbe_sharded is left out.")
  return()
endif()

add_library(tbe_exchange STATIC exchange.cpp world.cpp)
target_link_libraries(tbe_exchange PUBLIC tbe_shard_plan PRIVATE MPI::MPI_CXX)

add_executable(tbe_sharded main.cpp)
target_link_libraries(tbe_sharded PRIVATE tbe_exchange tbe_click_model tbe::precompiled)
target_compile_options(tbe_sharded PRIVATE ${tbe_glue_options})
set_target_properties(tbe_sharded PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..)

if(nlohmann_json_FOUND)
  target_sources(tbe_sharded PRIVATE checkpoints.cpp)
  target_link_libraries(tbe_sharded PRIVATE nlohmann_json::nlohmann_json)
  target_compile_definitions(tbe_sharded PRIVATE EXAMPLE_WITH_CHECKPOINTS)
endif()
