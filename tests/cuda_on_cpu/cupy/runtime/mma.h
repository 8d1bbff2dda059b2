// mma.m16n8k16 with float16 operands: C += A B, summed in float64 and rounded once.
//
// Lane 4g + t holds rows g and g + 8 of A and of C, column g of B, and columns 2t and 2t + 1 of C.
// Along the inner axis it holds entries 2t, 2t + 1, 2t + 8 and 2t + 9.
#pragma once
#include "failure.h"
#include "machine.h"

struct MmaRegisters {
    Half a[4][2];
    Half b[2][2];
    float c[4];
};

extern "C" void emu_mma(void** records) {
    MmaRegisters** lanes = (MmaRegisters**)records;
    double a[16][16];
    double b_transposed[8][16];
    for (int lane = 0; lane < LANES; lane++) {
        if (!lanes[lane]) emu_fail("mma needs all 32 lanes");
        const int g = lane / 4;
        for (int i = 0; i < 2; i++) {
            const int k = 2 * (lane % 4) + i;
            for (int r = 0; r < 4; r++) {
                a[g + r % 2 * 8][k + r / 2 * 8] = float(lanes[lane]->a[r][i]);
            }
            for (int r = 0; r < 2; r++) {
                b_transposed[g][k + r * 8] = float(lanes[lane]->b[r][i]);
            }
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        for (int i = 0; i < 4; i++) {
            const int row = lane / 4 + i / 2 * 8;
            const int column = 2 * (lane % 4) + i % 2;
            double sum = lanes[lane]->c[i];
            for (int k = 0; k < 16; k++) {
                sum += a[row][k] * b_transposed[column][k];
            }
            lanes[lane]->c[i] = sum;
        }
    }
}
