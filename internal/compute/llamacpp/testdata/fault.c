// Stands in for a faulty libggml-base. Tests link it against the real one, which supplies whatever is not defined here.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void ggml_abort(const char *file, int line, const char *format, ...);

static int fault(const char *name) { return strcmp(getenv("FAULT"), name) == 0; }

#define REAL(function) ((typeof(&function))dlsym(RTLD_NEXT, #function))

const char *ggml_version(void) {
	puts("a library may print");
	fflush(stdout);
	return fault("version") ? "0.9.4" : REAL(ggml_version)();
}

void *ggml_backend_dev_init(void *device, const char *params) {
	if (fault("abort")) ggml_abort("driver.c", 1, "the driver is too old");
	if (fault("crash")) *(volatile int *)0 = 0;
	return REAL(ggml_backend_dev_init)(device, params);
}

// LIMIT is the most bytes that the device gives at once.
void *ggml_backend_alloc_ctx_tensors(void *context, void *backend) {
	size_t ggml_backend_buffer_get_size(void *);
	void *buffer = REAL(ggml_backend_alloc_ctx_tensors)(context, backend);
	return fault("memory") && ggml_backend_buffer_get_size(buffer) > strtoul(getenv("LIMIT"), NULL, 10) ? NULL : buffer;
}

void *ggml_swiglu_split(void *context, void *gate, void *up) {
	return fault("wrong") ? REAL(ggml_swiglu_split)(context, up, gate) : REAL(ggml_swiglu_split)(context, gate, up);
}

void *ggml_silu_back(void *context, void *gradient, void *x) {
	return fault("backward") ? REAL(ggml_silu_back)(context, x, gradient) : REAL(ggml_silu_back)(context, gradient, x);
}

// A back end such as Metal's can serve, but lacks some of the backward pass.
_Bool ggml_backend_supports_op(void *backend, void *node) {
	const char *ggml_op_desc(void *);
	return !(fault("lacking") && strcmp(ggml_op_desc(node), "RMS_NORM_BACK") == 0) && REAL(ggml_backend_supports_op)(backend, node);
}

// The device is lost once the file LOST exists.
int ggml_backend_sched_graph_compute(void *scheduler, void *graph) {
	if (fault("lost") && fopen(getenv("LOST"), "r")) ggml_abort("driver.c", 2, "the device is lost");
	return REAL(ggml_backend_sched_graph_compute)(scheduler, graph);
}
