# Flags for all C code.
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)

# Integers wrap. Nothing reads errno or the floating-point flags, which frees loops to be
# vectorised; unlike -ffast-math, this changes no value.
set(c_flags -fwrapv -fno-math-errno -fno-trapping-math -fno-semantic-interposition -fno-plt
  -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wno-missing-field-initializers)
if(CMAKE_C_COMPILER_ID MATCHES Clang)
  # `omp simd` only permits. One loop serves all ops, and some, such as pow, have no vector form.
  list(APPEND c_flags -Wno-pass-failed)
  # The ops' derivatives write constants as fractions of integers, which float is meant to round.
  list(APPEND c_flags -Wno-implicit-const-int-float-conversion)
endif()
if(REKINDLE_WERROR)
  list(APPEND c_flags -Werror)
endif()
if(REKINDLE_SANITIZE)
  list(APPEND c_flags -fsanitize=${REKINDLE_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${REKINDLE_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")
