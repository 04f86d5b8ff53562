# hostjit_room(NAME FOLDER USES targets… PRIVATELY targets…) makes the static library hostjit_NAME
# of every source under FOLDER.
function(hostjit_room name folder)
  cmake_parse_arguments(ROOM "" "" "USES;PRIVATELY" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.hpp)
  add_library(hostjit_${name} STATIC ${sources})
  set_target_properties(hostjit_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(
    hostjit_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
  target_link_libraries(hostjit_${name} PUBLIC ${ROOM_USES} PRIVATE ${ROOM_PRIVATELY})
endfunction()
