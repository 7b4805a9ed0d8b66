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

// Quantised weights. Each block of a panel meets all the rows of src, two at a time, before the next
// is read: so memory is read at an even pace, behind the arithmetic.
//
// A row has four vectors of 16-bit sums for half a block. The first half's, widened, wait on the stack,
// and so do the float sums, at R12. R13 is the current block of the first row, R10 counts rows, and
// CX counts blocks. DI is where prefetching has reached. Y8 to Y11 hold a group of weights.
#define QUANT_1(F, n) F(n, (SI), 0, Y0, Y1, Y2, Y3)
#define QUANT_2(F, n) QUANT_1(F, n); F(n, (SI)(R9*1), 128, Y4, Y5, Y6, Y7)

// The frame has the first halves of two rows at R8, and then the float sums.
#define FIRST_ROW LEAQ 256(R8), R12; MOVQ tile_count(AX), R10

#define FETCH_LINES PREFETCHT0 (DI); PREFETCHT0 (DI)(R14*1); PREFETCHT0 (DI)(R14*2); PREFETCHT0 (DI)(R15*1); ADDQ tile_fetchStep(AX), DI
#define Q8_FETCH TESTQ DI, DI; JEQ 11(PC); FETCH_LINES; FETCH_LINES
#define Q4_FETCH TESTQ DI, DI; JEQ 6(PC); FETCH_LINES

// Adds the products of group n to p, q, r and s. The sums may wrap round on the way: Block bounds only where they end.
#define DOT(n, src, p, q, r, s, a, b, c, d) \
	VPBROADCASTD (Block_quants+4*(n)) src, Y12; \
	VPMADDUBSW   Y12, Y8, Y13;  VPADDW Y13, p, a; \
	VPMADDUBSW   Y12, Y9, Y13;  VPADDW Y13, q, b; \
	VPMADDUBSW   Y12, Y10, Y13; VPADDW Y13, r, c; \
	VPMADDUBSW   Y12, Y11, Y13; VPADDW Y13, s, d

// These take the first group of a half.
#define COUNTERS(n, src, v) VPBROADCASTD (Block_halves+(n)/4*sets__size+sets_counters) src, v
#define STEPS(n, src) VPBROADCASTD (Block_halves+(n)/4*sets__size+sets_steps) src, Y12

#define DOT_FIRST(n, src, at, a, b, c, d) COUNTERS(n, src, d); DOT(n, src, d, d, d, d, a, b, c, d)
#define DOT_MORE(n, src, at, a, b, c, d) DOT(n, src, a, b, c, d, a, b, c, d)
#define BY_STEPS(a, b, c, d) VPMADDWD Y12, a, a; VPMADDWD Y12, b, b; VPMADDWD Y12, c, c; VPMADDWD Y12, d, d
#define WIDEN(n, src, at, a, b, c, d) STEPS(n, src); BY_STEPS(a, b, c, d)
#define PUT_ASIDE(n, src, at, a, b, c, d) VMOVDQA a, (at)(R8); VMOVDQA b, (at+32)(R8); VMOVDQA c, (at+64)(R8); VMOVDQA d, (at+96)(R8)

#define SCALE_VECTOR(at, scales, v) \
	VPADDD      (at)(R8), v, v;    \
	VMULPS      Y12, scales, Y13;  \
	VCVTDQ2PS   v, v;              \
	VFMADD213PS (at)(R12), Y13, v; \
	VMOVAPS     v, (at)(R12)

#define SCALE(n, src, at, a, b, c, d) \
	VBROADCASTSS (Block_scale) src, Y12;                     \
	SCALE_VECTOR(at, Y8, a);     SCALE_VECTOR(at+32, Y9, b); \
	SCALE_VECTOR(at+64, Y10, c); SCALE_VECTOR(at+96, Y11, d)

#define SCALES(EACH) \
	VCVTPH2PS (R11), Y8;    VCVTPH2PS 16(R11), Y9;  \
	VCVTPH2PS 32(R11), Y10; VCVTPH2PS 48(R11), Y11; \
	EACH(SCALE, 0)

#define QUANT_TILE(BLOCK, stripBytes) \
	LOAD_TILE;                   \
	LOAD_PLANES;                 \
	MOVQ     SP, R8;             \
	ADDQ     $31, R8;            \
	ANDQ     $-32, R8;           \
	MOVQ     R10, BX;            \
	MOVQ     DI, dst-8(SP);      \
panel:                           \
	MOVQ     tile_src(AX), R13;  \
	MOVQ     tile_steps(AX), CX; \
	FLOAT_1(FLOAT_ZERO);         \
	FIRST_ROW;                   \
zero:                            \
	FLOAT_STORE(0, (R12), 0, Y0, Y1, Y2, Y3); \
	ADDQ     $128, R12;          \
	DECQ     R10;                \
	JNZ      zero;               \
block:                           \
	FIRST_ROW;                   \
	MOVQ     R13, SI;            \
	FETCH_SCALES;                \
	MOVQ     tile_fetchAhead(AX), DI; \
	TESTQ    DI, DI;             \
	JEQ      2(PC);              \
	ADDQ     BX, DI;             \
	SUBQ     $2, R10;            \
	JLT      one;                \
	PCALIGN  $32;                \
two:                             \
	BLOCK(QUANT_2);              \
	LEAQ     (SI)(R9*2), SI;     \
	ADDQ     $256, R12;          \
	SUBQ     $2, R10;            \
	JGE      two;                \
	TESTB    $1, R10;            \
	JEQ      next;               \
one:                             \
	BLOCK(QUANT_1);              \
next:                            \
	ADDQ     $(2*stripBytes), BX; \
	ADDQ     $(2*const_stripScales), R11; \
	ADDQ     $Block__size, R13;  \
	DECQ     CX;                 \
	JNZ      block;              \
	FIRST_ROW;                   \
	MOVQ     dst-8(SP), SI;      \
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
	ADDQ     tile_dstStride(AX), SI; \
	ADDQ     $128, R12;          \
	DECQ     R10;                \
	JNZ      row;                \
	ADDQ     $(4*const_PanelRows), dst-8(SP); \
	DECQ     DX;                 \
	JNZ      panel;              \
	VZEROUPPER;                  \
	RET

#define Q8_WEIGHTS(at, plane) VMOVDQU (at) plane, Y8; VMOVDQU (at+32) plane, Y9; VMOVDQU (at+128) plane, Y10; VMOVDQU (at+160) plane, Y11

#define Q8_HALF(EACH, n, first, second) \
	Q8_FETCH;                                    \
	Q8_WEIGHTS(0, first);   EACH(DOT_FIRST, n);  \
	Q8_WEIGHTS(64, first);  EACH(DOT_MORE, n+1); \
	Q8_WEIGHTS(0, second);  EACH(DOT_MORE, n+2); \
	Q8_WEIGHTS(64, second); EACH(DOT_MORE, n+3); \
	EACH(WIDEN, n)

#define Q8_BLOCK(EACH) Q8_HALF(EACH, 0, PLANE_0, PLANE_1); EACH(PUT_ASIDE, 0); Q8_HALF(EACH, 4, PLANE_2, PLANE_3); SCALES(EACH)

// The frame holds maxTileCount+2 rows of sums, aligned to 32 bytes, and the place in dst.
// func tileQ8AVX2(args *tile)
TEXT ·tileQ8AVX2(SB), 0, $2600-8
	MOVQ args+0(FP), AX
	QUANT_TILE(Q8_BLOCK, 2*const_groupBytes)

DATA  lowNibbles<>(SB)/4, $0x0f0f0f0f
GLOBL lowNibbles<>(SB), RODATA|NOPTR, $4

#define Q4_WEIGHTS(mask, plane) VPAND plane, mask, Y8; VPAND 32 plane, mask, Y9; VPAND 64 plane, mask, Y10; VPAND 96 plane, mask, Y11

#define Q4_HALF(EACH, n, mask, FIRST, LAST) \
	Q4_FETCH;                                       \
	Q4_WEIGHTS(mask, PLANE_0); EACH(FIRST, n);      \
	Q4_WEIGHTS(mask, PLANE_1); EACH(DOT_MORE, n+1); \
	Q4_WEIGHTS(mask, PLANE_2); EACH(DOT_MORE, n+2); \
	Q4_WEIGHTS(mask, PLANE_3); EACH(DOT_MORE, n+3); \
	EACH(LAST, n)

// A low nibble has a sixteenth of a byte's bias. A high one stays where it is, and so takes a sixteenth of the step.
#define DOT_FIRST_LOW(n, src, at, a, b, c, d) COUNTERS(n, src, d); VPSRAW $4, d, d; DOT(n, src, d, d, d, d, a, b, c, d)
#define WIDEN_HIGH(n, src, at, a, b, c, d) STEPS(n, src); VPSRLW $4, Y12, Y12; BY_STEPS(a, b, c, d)

#define Q4_BLOCK(EACH) Q4_HALF(EACH, 0, Y14, DOT_FIRST_LOW, WIDEN); EACH(PUT_ASIDE, 0); Q4_HALF(EACH, 4, Y15, DOT_FIRST, WIDEN_HIGH); SCALES(EACH)

// func tileQ4AVX2(args *tile)
TEXT ·tileQ4AVX2(SB), 0, $2600-8
	MOVQ         args+0(FP), AX
	VPBROADCASTD lowNibbles<>(SB), Y14
	VPSLLW       $4, Y14, Y15
	QUANT_TILE(Q4_BLOCK, const_groupBytes)
