/* Seeing the buffers among a kernel's arguments. */
#include "fast_path.h"

/* As the wrapper of Kernel._set_arg_multi in hooks.py, which runs before every launch. */
static PyObject *set_arguments(PyObject *parts, PyObject *const *args, Py_ssize_t count) {
    enum { SET, BUFFER_TYPE, KNOWN, ADOPT };
    PyObject *result = PyObject_Vectorcall(PyTuple_GET_ITEM(parts, SET), args, (size_t)count, NULL);
    if (!result || count != 2 || !PyTuple_Check(args[1])) return result;
    for (Py_ssize_t i = 1; i < PyTuple_GET_SIZE(args[1]) && result; i += 2) {
        PyObject *value = PyTuple_GET_ITEM(args[1], i);
        if (!PyObject_TypeCheck(value, (PyTypeObject *)PyTuple_GET_ITEM(parts, BUFFER_TYPE))) continue;
        PyObject *id = PyLong_FromVoidPtr(value);
        int known = id ? PySet_Contains(PyTuple_GET_ITEM(parts, KNOWN), id) : -1;
        Py_XDECREF(id);
        if (known < 1)
            Py_SETREF(result, known ? NULL : PyObject_CallOneArg(PyTuple_GET_ITEM(parts, ADOPT), value));
    }
    return result;
}

PyObject *wrap_set_arguments(PyObject *Py_UNUSED(module), PyObject *parts) {
    static PyMethodDef wrapper = {"_set_arg_multi", (PyCFunction)(void (*)(void))set_arguments, METH_FASTCALL,
                                  NULL};
    PyObject *set, *buffer_type, *known, *adopt;
    if (!PyArg_ParseTuple(parts, "OO!O!O", &set, &PyType_Type, &buffer_type, &PySet_Type, &known, &adopt))
        return NULL;
    PyObject *function = PyCFunction_New(&wrapper, parts);
    PyObject *method = function ? PyInstanceMethod_New(function) : NULL;
    Py_XDECREF(function);
    return method;
}
