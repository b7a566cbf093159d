# Launches a job in which a rank fails. It has to end with an error, and leave a whole checkpoint.

file(REMOVE_RECURSE "${FOLDER}")
file(MAKE_DIRECTORY "${FOLDER}")
set(checkpoint "${FOLDER}/run.safetensors")

execute_process(COMMAND "${MPIEXEC}" -n 2 "${PROGRAM}" "${FAILURE}" "${checkpoint}" TIMEOUT 60 RESULT_VARIABLE status
                OUTPUT_VARIABLE output ERROR_VARIABLE output)
if(NOT status MATCHES "^[1-9][0-9]*$")
  message(FATAL_ERROR "Expected the job to end with an error, got: ${status}\n${output}")
endif()
if(FAILURE MATCHES "throw|return" AND NOT output MATCHES "a bad sample|rank 1 has left")
  message(FATAL_ERROR "Expected the job to say why it ended, got:\n${output}")
endif()
execute_process(COMMAND "${PROGRAM}" verify "${checkpoint}" COMMAND_ERROR_IS_FATAL ANY)
