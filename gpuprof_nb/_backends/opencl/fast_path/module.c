/* The extension module. */
#include "fast_path.h"

static PyMethodDef functions[] = {{"wrap_set_arguments", wrap_set_arguments, METH_VARARGS, NULL}, {0}};
static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_fast_path", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__fast_path(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &log_type) < 0) Py_CLEAR(module);
    return module;
}
