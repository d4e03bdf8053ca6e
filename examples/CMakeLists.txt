# The programs take their kernels from tbe::precompiled. Code that only calls kernels or reads and writes checkpoints
# gains nothing from more than this, and compiles in much less time.
set(tbe_glue_options $<$<NOT:$<CONFIG:Debug>>:-O1>)
find_package(nlohmann_json QUIET)
find_package(Threads REQUIRED)

add_executable(tbe_quickstart quickstart.cpp)
target_link_libraries(tbe_quickstart PRIVATE tbe_program tbe::precompiled)

if(nlohmann_json_FOUND)
  add_executable(tbe_tutorial tutorial.cpp)
  target_link_libraries(tbe_tutorial PRIVATE tbe_program tbe::precompiled nlohmann_json::nlohmann_json)
  target_compile_options(tbe_tutorial PRIVATE -O0)
endif()

add_library(tbe_example_common STATIC common/command_line.cpp common/progress.cpp common/record_reader.cpp)
target_include_directories(tbe_example_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tbe_example_common PUBLIC tbe_program)

# The click logs and the model's maths, which know nothing of who owns the tables.
add_library(tbe_click_model STATIC criteo/click_log.cpp criteo/click_model.cpp criteo/generated_log.cpp)
target_link_libraries(tbe_click_model PUBLIC tbe_example_common)

add_executable(tbe_criteo criteo/main.cpp criteo/embeddings.cpp)
# Only the parts of tbe::precompiled that it needs, so that the demo does not wait for the others.
target_link_libraries(tbe_criteo PRIVATE tbe_click_model Threads::Threads
  tbe_precompiled_model tbe_precompiled_lookups tbe_precompiled_updates)
set_source_files_properties(criteo/embeddings.cpp PROPERTIES COMPILE_OPTIONS ${tbe_glue_options})
if(nlohmann_json_FOUND)
  target_link_libraries(tbe_criteo PRIVATE nlohmann_json::nlohmann_json)
  target_compile_definitions(tbe_criteo PRIVATE EXAMPLE_WITH_CHECKPOINTS)
endif()

if(nlohmann_json_FOUND)
  add_executable(tbe_inspect inspect/main.cpp)
  target_link_libraries(tbe_inspect PRIVATE tbe_example_common nlohmann_json::nlohmann_json)
  target_compile_options(tbe_inspect PRIVATE ${tbe_glue_options})
endif()

add_executable(tbe_quantize quantize/main.cpp)
target_link_libraries(tbe_quantize PRIVATE tbe_click_model tbe::precompiled)
target_compile_options(tbe_quantize PRIVATE ${tbe_glue_options})

add_library(tbe_compiled_once_caller OBJECT compiled_once/main.cpp)
target_link_libraries(tbe_compiled_once_caller PUBLIC tbe_program)
add_executable(tbe_compiled_once compiled_once/kernels.cpp)
target_link_libraries(tbe_compiled_once PRIVATE tbe_compiled_once_caller)

add_library(tbe_ratings STATIC movielens/ratings.cpp)
target_link_libraries(tbe_ratings PUBLIC tbe_example_common)

add_executable(tbe_movielens movielens/main.cpp movielens/movies.cpp movielens/rating_model.cpp movielens/recommend.cpp)
target_link_libraries(tbe_movielens PRIVATE tbe_ratings tbe::precompiled)

if(nlohmann_json_FOUND)
  add_executable(tbe_serving serving/main.cpp serving/data.cpp)
  target_link_libraries(tbe_serving PRIVATE tbe_ratings tbe::precompiled nlohmann_json::nlohmann_json Threads::Threads)
  # It uses every kind of file. With GCC this takes a third less time to compile than -O1, and runs nearly as fast.
  target_compile_options(tbe_serving PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Og>)
endif()

if(TBE_BUILD_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS criteo/*.cu)
  target_sources(tbe_criteo PRIVATE ${cuda_sources})
  tbe_set_cuda_host_optimisation(-O1)
  target_compile_definitions(tbe_criteo PRIVATE EXAMPLE_WITH_CUDA)

  add_executable(tbe_own_memory own_memory.cu)
  target_link_libraries(tbe_own_memory PRIVATE tbe_checked)

  add_executable(tbe_cached_tables cached_tables.cu)
  target_link_libraries(tbe_cached_tables PRIVATE tbe_click_model)
endif()

add_custom_target(tbe_demo COMMAND tbe_criteo COMMENT "Training a click model on a generated log" USES_TERMINAL)

add_subdirectory(sharded)
