// A stand-in for libhiprtc. A program's code is its source.
#include <hip/hiprtc.h>
#include <string.h>
#include <unistd.h>

hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *source, const char *name, int count,
                                 const char **headers, const char **header_names) {
    (void)name, (void)count, (void)headers, (void)header_names;
    *program = (hiprtcProgram)strdup(source);
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char **options) {
    (void)count, (void)options;
    usleep(5000);
    return strstr((char *)program, "__global__") ? HIPRTC_SUCCESS : HIPRTC_ERROR_COMPILATION;
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *size) {
    *size = strlen((char *)program) + 1;
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char *code) {
    strcpy(code, (char *)program);
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram *program) {
    free(*program);
    return HIPRTC_SUCCESS;
}
