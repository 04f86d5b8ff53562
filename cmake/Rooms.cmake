# hostjit_room(NAME FOLDER USES targets… PRIVATELY targets…) makes the static library hostjit_NAME
# of every source under FOLDER. Its objects are also hostjit_NAME_objects.
function(hostjit_room name folder)
  cmake_parse_arguments(ROOM "" "" "USES;PRIVATELY" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.hpp)
  add_library(hostjit_${name}_objects OBJECT ${sources})
  add_library(hostjit_${name} STATIC $<TARGET_OBJECTS:hostjit_${name}_objects>)
  foreach(target hostjit_${name}_objects hostjit_${name})
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
    target_include_directories(
      ${target} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
    target_link_libraries(${target} PUBLIC ${ROOM_USES} PRIVATE ${ROOM_PRIVATELY})
  endforeach()
endfunction()
