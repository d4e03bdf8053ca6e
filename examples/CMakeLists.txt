add_executable(tbe_quickstart quickstart.cpp)
target_link_libraries(tbe_quickstart PRIVATE tbe_program)

add_library(tbe_example_common STATIC common/command_line.cpp common/progress.cpp common/record_reader.cpp)
target_include_directories(tbe_example_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tbe_example_common PUBLIC tbe_program)

# The click logs and the model's maths, which know nothing of who owns the tables.
add_library(tbe_click_model STATIC criteo/click_log.cpp criteo/click_model.cpp criteo/generated_log.cpp)
target_link_libraries(tbe_click_model PUBLIC tbe_example_common)

add_executable(tbe_criteo criteo/main.cpp criteo/embeddings.cpp)
target_link_libraries(tbe_criteo PRIVATE tbe_click_model)

find_package(nlohmann_json QUIET)
if(nlohmann_json_FOUND)
  target_link_libraries(tbe_criteo PRIVATE nlohmann_json::nlohmann_json)
  target_compile_definitions(tbe_criteo PRIVATE EXAMPLE_WITH_CHECKPOINTS)
endif()

add_executable(tbe_serving serving/main.cpp)
target_link_libraries(tbe_serving PRIVATE tbe_click_model)

add_library(tbe_compiled_once_caller OBJECT compiled_once/main.cpp)
target_link_libraries(tbe_compiled_once_caller PUBLIC tbe_program)
add_executable(tbe_compiled_once compiled_once/kernels.cpp)
target_link_libraries(tbe_compiled_once PRIVATE tbe_compiled_once_caller)

add_executable(tbe_movielens movielens/main.cpp movielens/movies.cpp movielens/rating_model.cpp movielens/ratings.cpp
  movielens/recommend.cpp)
target_link_libraries(tbe_movielens PRIVATE tbe_example_common)

if(TBE_BUILD_CUDA)
  target_sources(tbe_criteo PRIVATE criteo/cuda_embeddings.cu)
  target_compile_definitions(tbe_criteo PRIVATE EXAMPLE_WITH_CUDA)

  add_executable(tbe_own_memory own_memory.cu)
  target_link_libraries(tbe_own_memory PRIVATE tbe_checked)
endif()

add_custom_target(tbe_demo COMMAND tbe_criteo COMMENT "Training a click model on a generated log" USES_TERMINAL)

add_subdirectory(sharded)
