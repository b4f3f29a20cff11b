#pragma once
#include <Python.h>

extern PyTypeObject log_type;
PyObject *wrap_set_arguments(PyObject *module, PyObject *parts);
