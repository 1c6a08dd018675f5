# ferroflow_library(NAME MODEL path [CLASS name] [CONFIG file] [CHECKPOINT prefix])
#
# Does the job of Bazel's tf_library: it makes the library NAME from a model, with the test NAME_test and the
# benchmark NAME_benchmark. Set FERROFLOW_ROOT to the folder with the command and libferroflow_c.
find_program(FERROFLOW ferroflow HINTS "${FERROFLOW_ROOT}" REQUIRED)
find_library(FERROFLOW_LIBRARY ferroflow_c HINTS "${FERROFLOW_ROOT}" REQUIRED)
find_package(Threads REQUIRED)

function(ferroflow_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "MODEL;CLASS;CONFIG;CHECKPOINT" "")
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/generated/${name}")
  set(stem "${folder}/${name}")
  set(flags "")
  file(GLOB_RECURSE inputs LIST_DIRECTORIES false "${ARG_MODEL}/*")
  if(NOT inputs)
    set(inputs "${ARG_MODEL}")
  endif()
  if(ARG_CLASS)
    list(APPEND flags --cpp-class "${ARG_CLASS}")
  endif()
  if(ARG_CONFIG)
    list(APPEND flags --config "${ARG_CONFIG}")
    list(APPEND inputs "${ARG_CONFIG}")
  endif()
  if(ARG_CHECKPOINT)
    list(APPEND flags --checkpoint "${ARG_CHECKPOINT}")
    file(GLOB shards "${ARG_CHECKPOINT}*")
    list(APPEND inputs ${shards})
  endif()

  add_custom_command(
    OUTPUT "${stem}.c" "${stem}.h" "${stem}.hpp" "${stem}.ffb" "${stem}_test.cc" "${stem}_benchmark.cc"
    COMMAND "${FERROFLOW}" compile "${ARG_MODEL}" ${flags} --emit library -o "${folder}"
    DEPENDS "${FERROFLOW}" ${inputs}
    VERBATIM)
  add_library(${name} STATIC "${stem}.c")
  target_include_directories(${name} PUBLIC "${folder}")
  # The static form of the runtime needs the last three.
  target_link_libraries(${name} PUBLIC "${FERROFLOW_LIBRARY}" Threads::Threads ${CMAKE_DL_LIBS} m)

  foreach(kind test benchmark)
    add_executable(${name}_${kind} "${stem}_${kind}.cc")
    target_link_libraries(${name}_${kind} PRIVATE ${name})
  endforeach()
  add_test(NAME ${name}_test COMMAND ${name}_test)
endfunction()
