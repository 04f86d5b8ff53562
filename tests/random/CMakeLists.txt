# Random programs: a library that makes and checks them, a program that runs any range of seeds, and
# the tests that build on it.
find_package(CLI11 REQUIRED)

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${tests} ${CMAKE_CURRENT_SOURCE_DIR}/random_programs.cpp)

add_library(random_checks STATIC ${sources})
target_include_directories(random_checks PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(random_checks PUBLIC hostjit_api ${CMAKE_DL_LIBS})

add_executable(random_programs random_programs.cpp)
target_link_libraries(random_programs PRIVATE random_checks CLI11::CLI11)
add_test(NAME random_programs COMMAND random_programs --count 300)
# In its `stream_for`, a branch chooses between the iteration's own part and a tensor made inside.
add_test(NAME random_program_with_a_choice COMMAND random_programs --first 503471 --count 1)

add_executable(test_random ${tests})
target_link_libraries(test_random PRIVATE doctest_main random_checks)
add_test(NAME random COMMAND test_random WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

target_compile_options(random_programs PRIVATE -O0)
target_compile_options(test_random PRIVATE -O0)
