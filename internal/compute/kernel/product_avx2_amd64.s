#include "go_asm.h"
#include "textflag.h"
#include "tile_amd64.h"

// Each product is written once, as a macro, and expanded for one, two and three rows of src.
// A macro such as FLOAT_2(F) applies F to each row, passing that row's addresses and registers.

// Float weights: a row has a broadcast value and four vectors of sums, which cover a panel.
// R15 counts the columns until the next prefetch.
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

#define FLOAT_TILE(EACH, FETCH, LOAD, COLUMN, panel, fetch, step, store) \
panel:                             \
	START_PANEL;                   \
	EACH(FLOAT_ZERO);              \
fetch:                             \
	FETCH;                         \
	MOVQ    tile_fetchRun(AX), R15; \
	CMPQ    CX, R15;               \
	CMOVQLT CX, R15;               \
	SUBQ    R15, CX;               \
	PCALIGN $32;                   \
step:                              \
	EACH(FLOAT_SPREAD);            \
	LOAD(0, Y15);  EACH(FLOAT_A);  \
	LOAD(8, Y15);  EACH(FLOAT_B);  \
	LOAD(16, Y15); EACH(FLOAT_C);  \
	LOAD(24, Y15); EACH(FLOAT_D);  \
	ADDQ $COLUMN, BX;              \
	ADDQ $4, SI;                   \
	DECQ R15;                      \
	JNZ  step;                     \
	TESTQ CX, CX;                  \
	JNZ  fetch;                    \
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
	FLOAT_TILE(FLOAT_3, FETCH_F32, LOAD_F32, COLUMN_F32, three, fetch3, step3, store3)
	FLOAT_TILE(FLOAT_2, FETCH_F32, LOAD_F32, COLUMN_F32, two, fetch2, step2, store2)
	FLOAT_TILE(FLOAT_1, FETCH_F32, LOAD_F32, COLUMN_F32, one, fetch1, step1, store1)

// func tileF16AVX2(args *tile)
TEXT ·tileF16AVX2(SB), NOSPLIT, $0-8
	MOVQ args+0(FP), AX
	LOAD_TILE
	BRANCH_ON_COUNT
	FLOAT_TILE(FLOAT_3, FETCH_F16, LOAD_F16, COLUMN_F16, three, fetch3, step3, store3)
	FLOAT_TILE(FLOAT_2, FETCH_F16, LOAD_F16, COLUMN_F16, two, fetch2, step2, store2)
	FLOAT_TILE(FLOAT_1, FETCH_F16, LOAD_F16, COLUMN_F16, one, fetch1, step1, store1)

// Quantised weights, a strip at a time. Each block of weights meets all the rows of src, three at a
// time, before the next is read: so memory is read at an even pace, behind the arithmetic.
//
// A row has two vectors of integer sums for the current block. Its float sums are touched once a
// block, so they live on the stack, at R12. R13 is the current block of the first row, R10 counts
// rows, and CX counts strips. Y6 to Y9 hold two groups of weights, and Y10 holds 16-bit ones.
#define QUANT_1(F, n) F(n, (SI), 0, Y0, Y1)
#define QUANT_2(F, n) QUANT_1(F, n); F(n, (SI)(R9*1), 128, Y2, Y3)
#define QUANT_3(F, n) QUANT_2(F, n); F(n, (SI)(R9*2), 256, Y4, Y5)

#define QUANT_SCALE(n, src, at, a, b) \
	VBROADCASTSS (Block_scale) src, Y11; \
	VMULPS       Y11, Y6, Y14;           \
	VMULPS       Y11, Y7, Y15;           \
	VCVTDQ2PS    a, a;                   \
	VCVTDQ2PS    b, b;                   \
	VFMADD213PS  (at)(R12), Y14, a;      \
	VFMADD213PS  (at+32)(R12), Y15, b;   \
	VMOVAPS      a, (at)(R12);           \
	VMOVAPS      b, (at+32)(R12)

#define QUANT_SCALES(EACH) VCVTPH2PS (R11), Y6; VCVTPH2PS 16(R11), Y7; EACH(QUANT_SCALE, 0)

// Starts on the sums of the strip that CX gives: the first when it is even.
#define FIRST_ROW \
	MOVL CX, R12;             \
	ANDL $1, R12;             \
	SHLL $6, R12;             \
	ADDQ SP, R12;             \
	ADDQ $31, R12;            \
	ANDQ $-32, R12;           \
	MOVQ tile_count(AX), R10

#define QUANT_TILE(FETCH, BLOCK, stripBytes) \
	LOAD_TILE;                   \
	LOAD_PLANES;                 \
	VPCMPEQW Y10, Y10, Y10;      \
	VPSRLW   $15, Y10, Y10;      \
	MOVQ     R10, BX;            \
panel:                           \
	MOVQ     tile_src(AX), R13;  \
	MOVQ     tile_steps(AX), CX; \
	ADDQ     CX, CX;             \
	FLOAT_1(FLOAT_ZERO);         \
	FIRST_ROW;                   \
zero:                            \
	FLOAT_STORE(0, (R12), 0, Y0, Y1, Y2, Y3); \
	ADDQ     $128, R12;          \
	DECQ     R10;                \
	JNZ      zero;               \
strip:                           \
	FETCH;                       \
	FIRST_ROW;                   \
	MOVQ     R13, SI;            \
	CMPQ     R10, $3;            \
	JLT      rest;               \
	PCALIGN  $32;                \
three:                           \
	BLOCK(QUANT_3);              \
	LEAQ     (SI)(R9*2), SI;     \
	ADDQ     R9, SI;             \
	ADDQ     $384, R12;          \
	SUBQ     $3, R10;            \
	CMPQ     R10, $3;            \
	JGE      three;              \
rest:                            \
	CMPQ     R10, $1;            \
	JLT      next;               \
	JEQ      one;                \
	BLOCK(QUANT_2);              \
	JMP      next;               \
one:                             \
	BLOCK(QUANT_1);              \
next:                            \
	ADDQ     $(stripBytes), BX;  \
	ADDQ     $const_stripScales, R11; \
	DECQ     CX;                 \
	TESTB    $1, CX;             \
	JNZ      strip;              \
	ADDQ     $Block__size, R13;  \
	TESTQ    CX, CX;             \
	JNZ      strip;              \
	FIRST_ROW;                   \
	MOVQ     DI, SI;             \
row:                             \
	VMOVAPS  (R12), Y0;          \
	VMOVAPS  32(R12), Y1;        \
	VMOVAPS  64(R12), Y2;        \
	VMOVAPS  96(R12), Y3;        \
	CMPB     tile_add(AX), $0;   \
	JEQ      store;              \
	FLOAT_ADD(0, (SI), 0, Y0, Y1, Y2, Y3); \
store:                           \
	FLOAT_STORE(0, (SI), 0, Y0, Y1, Y2, Y3); \
	ADDQ     R8, SI;             \
	ADDQ     $128, R12;          \
	DECQ     R10;                \
	JNZ      row;                \
	ADDQ     $(4*const_PanelRows), DI; \
	DECQ     DX;                 \
	JNZ      panel;              \
	VZEROUPPER;                  \
	RET

#define Q8_WEIGHTS(plane) VMOVDQU plane, Y6; VMOVDQU 32 plane, Y7; VMOVDQU 64 plane, Y8; VMOVDQU 96 plane, Y9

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

#define Q8_FIRST(n, src, at, a, b) Q8_DOT(n, src, a, b)
#define Q8_MORE(n, src, at, a, b) Q8_DOT(n, src, Y14, Y11); VPADDD Y14, a, a; VPADDD Y11, b, b
#define Q8_FETCH FETCH_PLANES(0); FETCH_PLANES(64); FETCH_SCALES

#define Q8_BLOCK(EACH) \
	Q8_WEIGHTS(PLANE_0); EACH(Q8_FIRST, 0); \
	Q8_WEIGHTS(PLANE_1); EACH(Q8_MORE, 1);  \
	Q8_WEIGHTS(PLANE_2); EACH(Q8_MORE, 2);  \
	Q8_WEIGHTS(PLANE_3); EACH(Q8_MORE, 3);  \
	QUANT_SCALES(EACH)

// The frame holds the float sums of maxTileCount rows, aligned to 32 bytes.
// func tileQ8AVX2(args *tile)
TEXT ·tileQ8AVX2(SB), 0, $2336-8
	MOVQ args+0(FP), AX
	QUANT_TILE(Q8_FETCH, Q8_BLOCK, 2*const_groupBytes)

DATA  lowNibbles<>(SB)/4, $0x0f0f0f0f
GLOBL lowNibbles<>(SB), RODATA|NOPTR, $4

// Y13 holds lowNibbles.
#define Q4_WEIGHTS(plane) \
	VMOVDQU plane, Y6;         \
	VMOVDQU 32 plane, Y7;      \
	VPSRLW  $4, Y6, Y8;        \
	VPSRLW  $4, Y7, Y9;        \
	VPAND   Y13, Y6, Y6;       \
	VPAND   Y13, Y7, Y7;       \
	VPAND   Y13, Y8, Y8;       \
	VPAND   Y13, Y9, Y9

// A whole block adds up in 16 bits: a lane takes 16 products of at most 15 by 127.
#define Q4_DOT(n, src, low, high) \
	VPBROADCASTD (Block_quants+4*n) src, Y11;    \
	VPBROADCASTD (Block_quants+4*n+16) src, Y12; \
	VPMADDUBSW   Y11, Y6, Y14;                   \
	VPMADDUBSW   Y11, Y7, Y11;                   \
	VPMADDUBSW   Y12, Y8, Y15;                   \
	VPMADDUBSW   Y12, Y9, Y12;                   \
	VPADDW       Y15, Y14, low;                  \
	VPADDW       Y12, Y11, high

#define Q4_FIRST(n, src, at, a, b) Q4_DOT(n, src, a, b)
#define Q4_MORE(n, src, at, a, b) Q4_DOT(n, src, Y14, Y11); VPADDW Y14, a, a; VPADDW Y11, b, b

#define Q4_WIDEN(n, src, at, a, b) \
	VPBROADCASTD (Block_counter) src, Y11; \
	VPSRAD       $4, Y11, Y11;             \
	VPMADDWD     Y10, a, a;                \
	VPMADDWD     Y10, b, b;                \
	VPADDD       Y11, a, a;                \
	VPADDD       Y11, b, b

#define Q4_FETCH FETCH_PLANES(0); FETCH_SCALES

#define Q4_BLOCK(EACH) \
	Q4_WEIGHTS(PLANE_0); EACH(Q4_FIRST, 0); \
	Q4_WEIGHTS(PLANE_1); EACH(Q4_MORE, 1);  \
	Q4_WEIGHTS(PLANE_2); EACH(Q4_MORE, 2);  \
	Q4_WEIGHTS(PLANE_3); EACH(Q4_MORE, 3);  \
	EACH(Q4_WIDEN, 0);                      \
	QUANT_SCALES(EACH)

// func tileQ4AVX2(args *tile)
TEXT ·tileQ4AVX2(SB), 0, $2336-8
	MOVQ         args+0(FP), AX
	VPBROADCASTD lowNibbles<>(SB), Y13
	QUANT_TILE(Q4_FETCH, Q4_BLOCK, const_groupBytes)
