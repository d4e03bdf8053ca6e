target_link_libraries(tbe_cpu_tests PRIVATE tbe_shard_plan)
add_test(NAME tbe_mlperf_plan.refuses COMMAND tbe_mlperf_plan --ranks 64 --memory 16384)
set_tests_properties(tbe_mlperf_plan.refuses PROPERTIES LABELS examples
  PASS_REGULAR_EXPRESSION "needs 19.22 GiB, but a rank has 16.00 GiB")

if(NOT TARGET tbe_sharded)
  return()
endif()

add_executable(tbe_exchange_test exchange.cpp)
target_link_libraries(tbe_exchange_test PRIVATE tbe_exchange tbe::precompiled)
target_compile_options(tbe_exchange_test PRIVATE -O0)

set(cases exchanges same_loss same_loss_with_keys tiny_batches memory bad_input failing_rank)
if(nlohmann_json_FOUND)
  list(APPEND cases resumes resumes_with_keys bad_checkpoints)
endif()
if(TBE_DATA_DIR)
  list(APPEND cases real_data)
endif()
set(tools MPIEXEC=${MPIEXEC_EXECUTABLE} CRITEO=$<TARGET_FILE:tbe_criteo> EXCHANGE_TEST=$<TARGET_FILE:tbe_exchange_test>)
foreach(case IN LISTS cases)
  add_test(NAME tbe_sharded.${case}
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/sharded.sh $<TARGET_FILE:tbe_sharded> ${case} "${TBE_DATA_DIR}")
  set_tests_properties(tbe_sharded.${case} PROPERTIES LABELS "examples;mpi" ENVIRONMENT "${tools}")
endforeach()
