/* Exits with work in flight. Its model leaves the length to the request, so each new length is compiled. */
#include <android/NeuralNetworks.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OK(call)                                                                 \
    do {                                                                         \
        int code = ANeuralNetworks##call;                                        \
        if (code) printf("%s gave %d\n", #call, code), fflush(stdout), _Exit(1); \
    } while (0)

enum { MOST = 12 };
static ANeuralNetworksCompilation* compilation;
static ANeuralNetworksEvent* events[MOST];
static float x[MOST], y[MOST][MOST];

static void compile(void) {
    ANeuralNetworksModel* model;
    ANeuralNetworksOperandType any_length = {ANEURALNETWORKS_TENSOR_FLOAT32, 1, &(uint32_t){0}, 0, 0};
    uint32_t operands[] = {0, 1};
    OK(Model_create(&model));
    for (int n = 0; n < 2; n++) OK(Model_addOperand(model, &any_length));
    OK(Model_addOperation(model, ANEURALNETWORKS_EXP, 1, operands, 1, operands + 1));
    OK(Model_identifyInputsAndOutputs(model, 1, operands, 1, operands + 1));
    OK(Model_finish(model));
    OK(Compilation_create(model, &compilation));
    OK(Compilation_finish(compilation));
}

static ANeuralNetworksExecution* execution_for(uint32_t length) {
    ANeuralNetworksExecution* execution;
    ANeuralNetworksOperandType type = {ANEURALNETWORKS_TENSOR_FLOAT32, 1, &length, 0, 0};
    OK(Execution_create(compilation, &execution));
    OK(Execution_setInput(execution, 0, &type, x, length * sizeof *x));
    OK(Execution_setOutput(execution, 0, &type, y[length], length * sizeof *x));
    return execution;
}

static void at_exit(void) {
    for (uint32_t length = 3; length < MOST; length++) ANeuralNetworksEvent_free(events[length]);
    y[1][0] = 0;
    OK(Execution_compute(execution_for(1)));
    printf("old shape: %g, new shape: %d\n", y[1][0], ANeuralNetworksExecution_compute(execution_for(2)));
    ANeuralNetworksCompilation_free(compilation);
}

static void* leave(void* unused) { exit(7); }

int main(int count, char** arguments) {
    atexit(at_exit); /* first, so it runs after the destructors of all that the library loads */
    compile();
    OK(Execution_compute(execution_for(1)));
    for (uint32_t length = 3; length < MOST; length++) OK(Execution_startCompute(execution_for(length), &events[length]));
    pthread_t thread;
    if (!strcmp(arguments[1], "main")) leave(NULL);
    pthread_create(&thread, NULL, leave, NULL);
    pthread_join(thread, NULL);
}
