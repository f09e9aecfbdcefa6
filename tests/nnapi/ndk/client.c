/* An NNAPI client that knows nothing of Python. It runs a float and a quantized network of two dense layers from
 * several threads, and compares each result with its own loops. */
#include <android/NeuralNetworks.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(truth) \
    if (!(truth)) printf("line %d failed\n", __LINE__), fflush(stdout), _Exit(1)
#define OK(call)                                                          \
    do {                                                                  \
        int code = ANeuralNetworks##call;                                 \
        if (code) printf("%s gave %d\n", #call, code), fflush(stdout), _Exit(1); \
    } while (0)

enum { WIDTH = 16, LAYERS = 2, ZERO = 128, THREADS = 4 };
static const float STEP = 1.0f / 16, WEIGHT_STEP = 1.0f / 512;

/* Both networks have the same real weights, which these integers stand for. */
static uint8_t weights[LAYERS][WIDTH * WIDTH];
static int32_t biases[LAYERS][WIDTH];
static float real_weights[LAYERS][WIDTH * WIDTH], real_biases[LAYERS][WIDTH];
static ANeuralNetworksCompilation* compilations[2];

static void add(ANeuralNetworksModel* model, bool quantized, int32_t type, uint32_t rank, uint32_t rows, float scale) {
    uint32_t dimensions[] = {rows, WIDTH};
    ANeuralNetworksOperandType operand = {ANEURALNETWORKS_TENSOR_FLOAT32, rank, dimensions, 0, 0};
    if (quantized) operand.type = type, operand.scale = scale, operand.zeroPoint = rank == 2 ? ZERO : 0;
    OK(Model_addOperand(model, &operand));
}

static void* compile(void* is_quantized) {
    bool quantized = is_quantized;
    ANeuralNetworksModel* model;
    OK(Model_create(&model));
    add(model, quantized, ANEURALNETWORKS_TENSOR_QUANT8_ASYMM, 2, 1, STEP);
    for (uint32_t layer = 0, x = 0; layer < LAYERS; layer++, x += 4) {
        int32_t activation = layer ? ANEURALNETWORKS_FUSED_NONE : ANEURALNETWORKS_FUSED_RELU;
        add(model, quantized, ANEURALNETWORKS_TENSOR_QUANT8_ASYMM, 2, WIDTH, WEIGHT_STEP);
        add(model, quantized, ANEURALNETWORKS_TENSOR_INT32, 1, WIDTH, STEP * WEIGHT_STEP);
        OK(Model_addOperand(model, &(ANeuralNetworksOperandType){.type = ANEURALNETWORKS_INT32}));
        add(model, quantized, ANEURALNETWORKS_TENSOR_QUANT8_ASYMM, 2, 1, STEP);
        if (quantized) OK(Model_setOperandValue(model, x + 1, weights[layer], sizeof *weights));
        else OK(Model_setOperandValue(model, x + 1, real_weights[layer], sizeof *real_weights));
        OK(Model_setOperandValue(model, x + 2, quantized ? (void*)biases[layer] : real_biases[layer], sizeof *biases));
        OK(Model_setOperandValue(model, x + 3, &activation, sizeof activation));
        uint32_t operands[] = {x, x + 1, x + 2, x + 3, x + 4};
        OK(Model_addOperation(model, ANEURALNETWORKS_FULLY_CONNECTED, 4, operands, 1, operands + 4));
    }
    OK(Model_identifyInputsAndOutputs(model, 1, &(uint32_t){0}, 1, &(uint32_t){4 * LAYERS}));
    OK(Model_finish(model));
    OK(Compilation_create(model, &compilations[quantized]));
    OK(Compilation_finish(compilations[quantized]));
    ANeuralNetworksModel_free(model);
    return NULL;
}

static void expect(float* x, bool quantized) {
    for (int layer = 0; layer < LAYERS; layer++) {
        float y[WIDTH];
        for (int row = 0; row < WIDTH; row++) {
            y[row] = real_biases[layer][row];
            for (int k = 0; k < WIDTH; k++) y[row] += real_weights[layer][row * WIDTH + k] * x[k];
            if (layer == 0) y[row] = fmaxf(y[row], 0);
            if (quantized) y[row] = fminf(fmaxf(roundf(y[row] / STEP), -ZERO), 255 - ZERO) * STEP;
        }
        memcpy(x, y, sizeof y);
    }
}

static void* infer(void* seed) {
    unsigned state = (uintptr_t)seed;
    for (int round = 0; round < 20; round++) {
        bool quantized = round % 2;
        uint8_t x[WIDTH], y[WIDTH];
        float real_x[WIDTH], real_y[WIDTH];
        for (int k = 0; k < WIDTH; k++) x[k] = rand_r(&state), real_x[k] = (x[k] - ZERO) * STEP;
        ANeuralNetworksExecution* execution;
        size_t length = quantized ? sizeof x : sizeof real_x;
        OK(Execution_create(compilations[quantized], &execution));
        OK(Execution_setInput(execution, 0, NULL, quantized ? (void*)x : real_x, length));
        OK(Execution_setOutput(execution, 0, NULL, quantized ? (void*)y : real_y, length));
        if (round < 10) {
            OK(Execution_compute(execution));
        } else {
            ANeuralNetworksEvent* event;
            OK(Execution_startCompute(execution, &event));
            OK(Event_wait(event));
            ANeuralNetworksEvent_free(event);
        }
        ANeuralNetworksExecution_free(execution);
        expect(real_x, quantized);
        for (int k = 0; k < WIDTH; k++) {
            CHECK(quantized ? fabsf((y[k] - ZERO) * STEP - real_x[k]) <= STEP : fabsf(real_y[k] - real_x[k]) <= 1e-5);
        }
    }
    return NULL;
}

static void in_threads(void* (*work)(void*), uintptr_t count) {
    pthread_t threads[THREADS];
    for (uintptr_t n = 0; n < count; n++) CHECK(!pthread_create(&threads[n], NULL, work, (void*)n));
    for (uintptr_t n = 0; n < count; n++) pthread_join(threads[n], NULL);
}

static void at_exit(void) {
    infer(NULL);
    for (int n = 0; n < 2; n++) ANeuralNetworksCompilation_free(compilations[n]);
    puts("all match");
}

int main(void) {
    atexit(at_exit);
    signal(SIGINT, SIG_DFL);
    for (int layer = 0; layer < LAYERS; layer++) {
        for (int k = 0; k < WIDTH * WIDTH; k++) {
            weights[layer][k] = rand(), real_weights[layer][k] = (weights[layer][k] - ZERO) * WEIGHT_STEP;
        }
        for (int k = 0; k < WIDTH; k++) {
            biases[layer][k] = rand() % 8192 - 4096, real_biases[layer][k] = biases[layer][k] * STEP * WEIGHT_STEP;
        }
    }
    in_threads(compile, 2); /* so the first calls race, on threads that then end */
    in_threads(infer, THREADS);
    CHECK(signal(SIGINT, SIG_DFL) == SIG_DFL && !strcmp(setlocale(LC_CTYPE, NULL), "C"));
}
