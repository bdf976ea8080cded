# The C examples, in build/examples. They see the public headers and no others.
add_executable(example_dag dag.c)
target_include_directories(example_dag PRIVATE ${PROJECT_SOURCE_DIR}/core/include)
target_link_libraries(example_dag PRIVATE rekindle m)
set_target_properties(example_dag PROPERTIES OUTPUT_NAME dag
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
add_test(NAME example_dag COMMAND example_dag)
set_tests_properties(example_dag PROPERTIES PASS_REGULAR_EXPRESSION "step 2000: loss 0\\.00")
