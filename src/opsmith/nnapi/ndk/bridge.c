/* Finds or starts a Python interpreter, and calls opsmith.nnapi.ndk.call in it.
 *
 * Python's functions are looked up at run time, and none of its structures is read. So this needs no Python headers,
 * and brings no second interpreter into a process that has one. The generated source defines PYTHON (the executable),
 * LIBPYTHON (its shared library, or ""), PYTHON_HOME (the variable as it was) and SET_UP (Python statements), and adds
 * the API's functions.
 */
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <wchar.h>

#define PYTHON_FUNCTIONS(X)                              \
    X(int, Py_IsInitialized, (void))                     \
    X(wchar_t*, Py_DecodeLocale, (const char*, size_t*)) \
    X(void, Py_SetProgramName, (const wchar_t*))         \
    X(void, Py_InitializeEx, (int))                      \
    X(int, PyRun_SimpleString, (const char*))            \
    X(void*, PyEval_SaveThread, (void))                  \
    X(int, PyGILState_Ensure, (void))                    \
    X(void, PyGILState_Release, (int))                   \
    X(void*, PyImport_ImportModule, (const char*))       \
    X(void*, PyObject_GetAttrString, (void*, const char*)) \
    X(void*, PyObject_CallObject, (void*, void*))        \
    X(void*, Py_VaBuildValue, (const char*, va_list))    \
    X(long, PyLong_AsLong, (void*))                      \
    X(void, Py_DecRef, (void*))                          \
    X(void, PyErr_Fetch, (void**, void**, void**))       \
    X(void, PyErr_Restore, (void*, void*, void*))        \
    X(int, PyErr_ExceptionMatches, (void*))              \
    X(void, PyErr_Clear, (void))                         \
    X(void, PyErr_SetInterrupt, (void))                  \
    X(void, PyErr_WriteUnraisable, (void*))

#define DECLARE(result, name, parameters) static result(*name) parameters;
PYTHON_FUNCTIONS(DECLARE)

static void** keyboard_interrupt;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool is_connected;
static void* entry; /* guarded by the interpreter's lock */
static _Atomic pid_t host; /* the process in which this library started Python, if it did */
static _Thread_local bool is_calling;

static bool complain(const char* what, const char* detail) {
    fprintf(stderr, "libneuralnetworks.so (opsmith): %s%s\n", what, detail);
    return false;
}

static bool look_up(void* library) {
#define LOOK_UP(result, name, parameters) \
    if (!(*(void**)&name = dlsym(library, #name))) return complain("this Python has no ", #name);
    PYTHON_FUNCTIONS(LOOK_UP)
    keyboard_interrupt = dlsym(library, "PyExc_KeyboardInterrupt");
    return true;
}

/* Not in a forked child, nor in a signal handler that interrupted a call: either could wait for ever. */
static void before_exit(void) {
    if (host != getpid() || is_calling) return;
    int state = PyGILState_Ensure();
    PyRun_SimpleString("ndk.begin_exit()");
    PyGILState_Release(state);
}

static void before_main_thread_exits(void* unused) {
    (void)unused;
    before_exit();
}

/* LLVM registers destructors as it compiles, and the latest run first. So the handler is registered again each time. */
static void renew_exit_handler(void) { atexit(before_exit); }

/* That misses those of a compilation under way. With glibc, the exiting thread's own destructors come before all. */
extern int __cxa_thread_atexit_impl(void (*)(void*), void*, void*) __attribute__((weak));
__attribute__((constructor)) static void watch_main_thread(void) {
    if (__cxa_thread_atexit_impl && syscall(SYS_gettid) == getpid()) {
        __cxa_thread_atexit_impl(before_main_thread_exits, NULL, &once);
    }
}

/* The interpreter is never finalised, so what is compiled can still be run in destructors and exit handlers. */
static bool start_python(void) {
    if (access(PYTHON, X_OK)) return complain("build it again, since the Python that built it is gone: ", PYTHON);
    const char* home = getenv("PYTHONHOME"); /* with that of another Python, starting would end the process */
    if (home && *home && strcmp(home, PYTHON_HOME)) return complain("unset PYTHONHOME, which is not that of ", PYTHON);
    /* The program's locale and Ctrl-C stay its own. Python takes the one as it starts, and the other in SET_UP. */
    char* locale = strdup(setlocale(LC_CTYPE, NULL));
    struct sigaction interrupt;
    sigaction(SIGINT, NULL, &interrupt);
    Py_SetProgramName(Py_DecodeLocale(PYTHON, NULL)); /* from which it finds its virtual environment */
    Py_InitializeEx(0);
    char hook[64];
    snprintf(hook, sizeof hook, "ndk.call_after_compiling(%ju)", (uintmax_t)(uintptr_t)renew_exit_handler);
    bool is_set_up = PyRun_SimpleString(SET_UP) == 0 && PyRun_SimpleString(hook) == 0;
    sigaction(SIGINT, &interrupt, NULL);
    setlocale(LC_CTYPE, locale);
    free(locale);
    PyEval_SaveThread();
    if (is_set_up) host = getpid();
    return is_set_up;
}

static bool find_python(void) {
    void* library = RTLD_DEFAULT;
    if (!dlsym(library, "Py_IsInitialized")) {
        if (!*LIBPYTHON) return complain("only Python programs can use it, since there is no libpython for ", PYTHON);
        /* Global, because extension modules expect to find Python's symbols. */
        if (!(library = dlopen(LIBPYTHON, RTLD_NOW | RTLD_GLOBAL))) return complain("", dlerror());
    }
    return look_up(library) && (Py_IsInitialized() || start_python());
}

/* It must not wait for a running interpreter's lock, whose holder may be waiting for this. */
static void connect_once(void) { is_connected = find_python(); }

static void drop_exception(void) {
    if (PyErr_ExceptionMatches(*keyboard_interrupt)) {
        PyErr_Clear();
        PyErr_SetInterrupt(); /* Ctrl-C is raised again in the client's own code. */
    } else {
        PyErr_WriteUnraisable(NULL);
    }
}

static int call_locked(const char* format, va_list list) {
    if (!entry) {
        void* module = PyImport_ImportModule("opsmith.nnapi.ndk");
        if (!module || !(entry = PyObject_GetAttrString(module, "call"))) {
            drop_exception();
            return ANEURALNETWORKS_UNAVAILABLE_DEVICE;
        }
    }
    void* arguments = Py_VaBuildValue(format, list);
    void* result = arguments ? PyObject_CallObject(entry, arguments) : NULL;
    int code = result ? (int)PyLong_AsLong(result) : ANEURALNETWORKS_OP_FAILED;
    if (!result) drop_exception();
    Py_DecRef(arguments);
    Py_DecRef(result);
    return code;
}

/* `format` is Py_BuildValue's, for the function's name and its arguments. */
static int call(const char* format, ...) {
    pthread_once(&once, connect_once);
    if (!is_connected) return ANEURALNETWORKS_UNAVAILABLE_DEVICE;
    if (!Py_IsInitialized()) return ANEURALNETWORKS_DEAD_OBJECT; /* a Python client is exiting */
    is_calling = true;
    int state = PyGILState_Ensure();
    /* A client's destructor may call while an exception of the client's is on its way. */
    void *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    va_list list;
    va_start(list, format);
    int code = call_locked(format, list);
    va_end(list);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
    is_calling = false;
    return code;
}
