#include "go_asm.h"
#include "textflag.h"
#include "tile_amd64.h"

// Each product is written once, as a macro, and expanded for one, two and three rows of src.
// A macro such as FLOAT_2(F) applies F to each row, passing that row's addresses and registers.

// Float weights: a row has a broadcast value and four vectors of sums, which cover a panel.
#define FLOAT_1(F) F((SI), (DI), Y12, Y0, Y1, Y2, Y3)
#define FLOAT_2(F) FLOAT_1(F); F((SI)(R9*1), (DI)(R8*1), Y13, Y4, Y5, Y6, Y7)
#define FLOAT_3(F) FLOAT_2(F); F((SI)(R9*2), (DI)(R8*2), Y14, Y8, Y9, Y10, Y11)

#define FLOAT_ZERO(src, dst, x, a, b, c, d) VXORPS a, a, a; VXORPS b, b, b; VXORPS c, c, c; VXORPS d, d, d
#define FLOAT_SPREAD(src, dst, x, a, b, c, d) VBROADCASTSS src, x
#define FLOAT_A(src, dst, x, a, b, c, d) VFMADD231PS Y15, x, a
#define FLOAT_B(src, dst, x, a, b, c, d) VFMADD231PS Y15, x, b
#define FLOAT_C(src, dst, x, a, b, c, d) VFMADD231PS Y15, x, c
#define FLOAT_D(src, dst, x, a, b, c, d) VFMADD231PS Y15, x, d
#define FLOAT_ADD(src, dst, x, a, b, c, d) VADDPS dst, a, a; VADDPS 32 dst, b, b; VADDPS 64 dst, c, c; VADDPS 96 dst, d, d
#define FLOAT_STORE(src, dst, x, a, b, c, d) VMOVUPS a, dst; VMOVUPS b, 32 dst; VMOVUPS c, 64 dst; VMOVUPS d, 96 dst

#define FLOAT_TILE(EACH, FETCH, LOAD, COLUMN, panel, step, store) \
panel:                             \
	START_PANEL;                   \
	EACH(FLOAT_ZERO);              \
	PCALIGN $32;                   \
step:                              \
	FETCH;                         \
	EACH(FLOAT_SPREAD);            \
	LOAD(0, Y15);  EACH(FLOAT_A);  \
	LOAD(8, Y15);  EACH(FLOAT_B);  \
	LOAD(16, Y15); EACH(FLOAT_C);  \
	LOAD(24, Y15); EACH(FLOAT_D);  \
	ADDQ $COLUMN, BX;              \
	ADDQ $4, SI;                   \
	DECQ CX;                       \
	JNZ  step;                     \
	CMPB tile_add(AX), $0;         \
	JEQ  store;                    \
	EACH(FLOAT_ADD);               \
store:                             \
	EACH(FLOAT_STORE);             \
	ADDQ $(4*const_PanelRows), DI; \
	ADDQ tile_panelStride(AX), R10; \
	DECQ DX;                       \
	JNZ  panel;                    \
	VZEROUPPER;                    \
	RET

#define BRANCH_ON_COUNT CMPQ tile_count(AX), $2; JLT one; JEQ two

// func tileF32AVX2(args *tile)
TEXT ·tileF32AVX2(SB), NOSPLIT, $0-8
	MOVQ args+0(FP), AX
	LOAD_TILE
	BRANCH_ON_COUNT
	FLOAT_TILE(FLOAT_3, FETCH_F32, LOAD_F32, COLUMN_F32, three, step3, store3)
	FLOAT_TILE(FLOAT_2, FETCH_F32, LOAD_F32, COLUMN_F32, two, step2, store2)
	FLOAT_TILE(FLOAT_1, FETCH_F32, LOAD_F32, COLUMN_F32, one, step1, store1)

// func tileF16AVX2(args *tile)
TEXT ·tileF16AVX2(SB), NOSPLIT, $0-8
	MOVQ args+0(FP), AX
	LOAD_TILE
	BRANCH_ON_COUNT
	FLOAT_TILE(FLOAT_3, FETCH_F16, LOAD_F16, COLUMN_F16, three, step3, store3)
	FLOAT_TILE(FLOAT_2, FETCH_F16, LOAD_F16, COLUMN_F16, two, step2, store2)
	FLOAT_TILE(FLOAT_1, FETCH_F16, LOAD_F16, COLUMN_F16, one, step1, store1)

// Q8 weights, a strip at a time: a row has two vectors of integer sums for the current block.
// Its float sums are touched once a block, so they live on the stack, at R12.
// Y6 to Y9 hold two groups of weights, and Y10 holds 16-bit ones.
#define Q8_1(F, n) F(n, (SI), (DI), 0, Y0, Y1)
#define Q8_2(F, n) Q8_1(F, n); F(n, (SI)(R9*1), (DI)(R8*1), 64, Y2, Y3)
#define Q8_3(F, n) Q8_2(F, n); F(n, (SI)(R9*2), (DI)(R8*2), 128, Y4, Y5)

#define Q8_WEIGHTS(n) \
	PREFETCHT0 (128*n)(BX)(R11*1);    \
	PREFETCHT0 (128*n+64)(BX)(R11*1); \
	VMOVDQU    (128*n)(BX), Y6;       \
	VMOVDQU    (128*n+32)(BX), Y7;    \
	VMOVDQU    (128*n+64)(BX), Y8;    \
	VMOVDQU    (128*n+96)(BX), Y9

// Multiplies run n of eight quants. The 16-bit sums may wrap round on the way: Block bounds only where they end.
#define Q8_DOT(n, src, low, high) \
	VPBROADCASTD (Block_quants+8*n) src, Y11;   \
	VPBROADCASTD (Block_quants+8*n+4) src, Y12; \
	VPBROADCASTD (Block_excess+4*n) src, Y13;   \
	VPMADDUBSW   Y11, Y6, Y14;                  \
	VPMADDUBSW   Y11, Y7, Y11;                  \
	VPMADDUBSW   Y12, Y8, Y15;                  \
	VPMADDUBSW   Y12, Y9, Y12;                  \
	VPSUBW       Y13, Y14, Y14;                 \
	VPSUBW       Y13, Y11, Y11;                 \
	VPADDW       Y15, Y14, Y14;                 \
	VPADDW       Y12, Y11, Y11;                 \
	VPMADDWD     Y10, Y14, low;                 \
	VPMADDWD     Y10, Y11, high

#define Q8_FIRST(n, src, dst, at, a, b) Q8_DOT(n, src, a, b)
#define Q8_MORE(n, src, dst, at, a, b) Q8_DOT(n, src, Y14, Y11); VPADDD Y14, a, a; VPADDD Y11, b, b

#define Q8_SCALE(n, src, dst, at, a, b) \
	VBROADCASTSS (Block_scale) src, Y11; \
	VMULPS       Y11, Y6, Y14;           \
	VMULPS       Y11, Y7, Y15;           \
	VCVTDQ2PS    a, a;                   \
	VCVTDQ2PS    b, b;                   \
	VFMADD213PS  (at)(R12), Y14, a;      \
	VFMADD213PS  (at+32)(R12), Y15, b;   \
	VMOVAPS      a, (at)(R12);           \
	VMOVAPS      b, (at+32)(R12)

#define Q8_ZERO(n, src, dst, at, a, b) VXORPS a, a, a; VMOVAPS a, (at)(R12); VMOVAPS a, (at+32)(R12)
#define Q8_ADD(n, src, dst, at, a, b) VADDPS dst, a, a; VADDPS 32 dst, b, b
#define Q8_STORE(n, src, dst, at, a, b) VMOVUPS a, dst; VMOVUPS b, 32 dst

#define Q8_TILE(EACH, strip, step, store) \
strip:                                       \
	START_PANEL;                             \
	EACH(Q8_ZERO, 0);                        \
	PCALIGN $32;                             \
step:                                        \
	Q8_WEIGHTS(0); EACH(Q8_FIRST, 0);        \
	Q8_WEIGHTS(1); EACH(Q8_MORE, 1);         \
	Q8_WEIGHTS(2); EACH(Q8_MORE, 2);         \
	Q8_WEIGHTS(3); EACH(Q8_MORE, 3);         \
	PREFETCHT0 const_stripScales(BX)(R11*1); \
	VCVTPH2PS const_stripScales(BX), Y6;     \
	VCVTPH2PS (const_stripScales+16)(BX), Y7; \
	EACH(Q8_SCALE, 0);                       \
	ADDQ $const_stripBlock, BX;              \
	ADDQ $Block__size, SI;                   \
	DECQ CX;                                 \
	JNZ  step;                               \
	CMPB tile_add(AX), $0;                   \
	JEQ  store;                              \
	EACH(Q8_ADD, 0);                         \
store:                                       \
	EACH(Q8_STORE, 0);                       \
	ADDQ $(4*const_stripRows), DI;           \
	MOVQ BX, R10;                            \
	DECQ DX;                                 \
	JNZ  strip;                              \
	VZEROUPPER;                              \
	RET

// func tileQ8AVX2(args *tile)
TEXT ·tileQ8AVX2(SB), NOSPLIT, $224-8
	MOVQ     args+0(FP), AX
	LOAD_TILE
	ADDQ     DX, DX
	LEAQ     31(SP), R12
	ANDQ     $-32, R12
	VPCMPEQW Y10, Y10, Y10
	VPSRLW   $15, Y10, Y10
	BRANCH_ON_COUNT
	Q8_TILE(Q8_3, three, step3, store3)
	Q8_TILE(Q8_2, two, step2, store2)
	Q8_TILE(Q8_1, one, step1, store1)
