#include "go_asm.h"
#include "textflag.h"
#include "neon_arm64.h"

// Each product is written once, as a macro, and expanded for one, two and three rows of src.
// ROWS_n(F, a) applies F to each row, passing a and the row's index. The general registers:
//
//	R0  the tile                    R6  the first row of src     R7  its stride
//	R10 panels left                 R8  the first row of dst     R9  its stride
//	R11 steps left in the panel     R14 to R16 the rows of src in use
#define ROWS_1(F, a) F(a, 0)
#define ROWS_2(F, a) ROWS_1(F, a); F(a, 1)
#define ROWS_3(F, a) ROWS_2(F, a); F(a, 2)
#define SRC(row) (14+row)

#define LOAD_TILE \
	MOVD tile_weights(R0), R1;   \
	MOVD tile_srcStride(R0), R7; \
	MOVD tile_dst(R0), R8;       \
	MOVD tile_dstStride(R0), R9; \
	MOVD tile_panels(R0), R10

#define START_PANEL MOVD tile_src(R0), R6; MOVD tile_steps(R0), R11
#define NEXT_PANEL(panel) ADD $(4*const_PanelRows), R8; SUB $1, R10; CBNZ R10, panel
#define FOLLOW_R14 ADD R7, R14, R15; ADD R7, R15, R16

// Adds 16 floats from an offset of general register r to vectors v to v+3, through V24 to V27.
#define ADD_FOUR(v, r, at) \
	LOAD_FOUR(24, r, at);                        \
	FADD_4S(v, v, 24); FADD_4S(v+1, v+1, 25);    \
	FADD_4S(v+2, v+2, 26); FADD_4S(v+3, v+3, 27)

// Float weights: a row has eight vectors of sums, which cover a panel, and its value in V28, V29 or V30.
// V24 to V27 hold half a column. R1 is the start of the panel, R2 moves along it, R3 is how far
// prefetching has gone, and R19 to R21 are the rows of dst.
#define FLOAT_ZERO(a, row) ZERO_FOUR(8*row); ZERO_FOUR(8*row+4)
#define FLOAT_VALUE(a, row) LOAD_S_ADVANCE(28+row, SRC(row))
#define FLOAT_ADD(a, row) ADD_FOUR(8*row, 19+row, 0); ADD_FOUR(8*row+4, 19+row, 64)
#define FLOAT_STORE(a, row) STORE_FOUR(8*row, 19+row, 0); STORE_FOUR(8*row+4, 19+row, 64)

#define FETCH_COLUMN(i) MOVD (tile_fetch+8*i)(R0), R4; ADD R3, R4; PRFM (R4), PLDL1KEEP

#define FLOAT_HALF(v, row) \
	FMLA_LANE(8*row+v, 24, 28+row, 0);   FMLA_LANE(8*row+v+1, 25, 28+row, 0); \
	FMLA_LANE(8*row+v+2, 26, 28+row, 0); FMLA_LANE(8*row+v+3, 27, 28+row, 0)

#define FLOAT_TILE(EACH, LOAD, halfBytes, panel, step, fetched, store) \
panel:                                            \
	START_PANEL;                                  \
	MOVD R6, R14;                                 \
	FOLLOW_R14;                                   \
	MOVD R1, R2;                                  \
	EACH(FLOAT_ZERO, 0);                          \
step:                                             \
	TST  $3, R11;                                 \
	BNE  fetched;                                 \
	FETCH_COLUMN(0); FETCH_COLUMN(1);             \
	FETCH_COLUMN(2); FETCH_COLUMN(3);             \
	MOVD tile_fetchStep(R0), R4;                  \
	ADD  R4, R3;                                  \
fetched:                                          \
	EACH(FLOAT_VALUE, 0);                         \
	LOAD(24, 2, 0);         EACH(FLOAT_HALF, 0);  \
	LOAD(24, 2, halfBytes); EACH(FLOAT_HALF, 4);  \
	ADD  $(2*halfBytes), R2;                      \
	SUB  $1, R11;                                 \
	CBNZ R11, step;                               \
	MOVD R8, R19;                                 \
	ADD  R9, R19, R20;                            \
	ADD  R9, R20, R21;                            \
	MOVBU tile_add(R0), R4;                       \
	CBZ  R4, store;                               \
	EACH(FLOAT_ADD, 0);                           \
store:                                            \
	EACH(FLOAT_STORE, 0);                         \
	MOVD tile_panelStride(R0), R4;                \
	ADD  R4, R1;                                  \
	NEXT_PANEL(panel);                            \
	RET

#define FLOAT_PRODUCT(LOAD, halfBytes) \
	LOAD_TILE;                                                 \
	MOVD ZR, R3;                                               \
	MOVD tile_count(R0), R4; CMP $2, R4; BLT one; BEQ two;     \
	FLOAT_TILE(ROWS_3, LOAD, halfBytes, three, step3, fetched3, store3); \
	FLOAT_TILE(ROWS_2, LOAD, halfBytes, two, step2, fetched2, store2);   \
	FLOAT_TILE(ROWS_1, LOAD, halfBytes, one, step1, fetched1, store1)

// Quantised weights, a strip at a time. As in AVX2, each block of weights meets all the rows of
// src before the next is read, and the float sums live on the stack: at R17, and R12 for the rows in use.
// R1 to R4 are the planes, R5 is the scales, R11 counts strips, and R13 counts rows.
//
// A row has four vectors of integer sums, from V0, and two of quants, from V12.
// V20 to V23 hold a group of weights. V24 to V30 are spare.
#define QUANTS(g, row) (12+2*row+(g)/4)
#define QUANT_START(a, row) ZERO_FOUR(4*row); LOAD_PAIR(QUANTS(0, row), SRC(row), Block_quants)

// Both of these add the products of group g to a row's sums.
#define DOT_PRODUCT(g, row) \
	SDOT_LANE(4*row, 20, QUANTS(g, row), (g)&3);   SDOT_LANE(4*row+1, 21, QUANTS(g, row), (g)&3); \
	SDOT_LANE(4*row+2, 22, QUANTS(g, row), (g)&3); SDOT_LANE(4*row+3, 23, QUANTS(g, row), (g)&3)

#define DOT_WIDENING(g, row) \
	DUP_LANE(28, QUANTS(g, row), (g)&3);    \
	WIDEN(4*row, 20); WIDEN(4*row+1, 21);   \
	WIDEN(4*row+2, 22); WIDEN(4*row+3, 23)

// Two products fit in 16 bits, since no activation is -128.
#define WIDEN(sums, w) SMULL_8H(29, w, 28); SMULL2_8H(30, w, 28); ADDP_8H(29, 29, 30); SADALP_4S(sums, 29)

#define SCALE_VECTOR(CONVERT, sums, i) CONVERT(sums+i, sums+i); FMUL_LANE(29, 20+i, 28, 0); FMLA_4S(24+i, sums+i, 29)

#define QUANT_SCALE(CONVERT, row) \
	LOAD_S(28, SRC(row), Block_scale);                                \
	LOAD_FOUR(24, 12, 128*row);                                       \
	SCALE_VECTOR(CONVERT, 4*row, 0); SCALE_VECTOR(CONVERT, 4*row, 1); \
	SCALE_VECTOR(CONVERT, 4*row, 2); SCALE_VECTOR(CONVERT, 4*row, 3); \
	STORE_FOUR(24, 12, 128*row)

#define FETCH_PLANES(at) \
	PRFM (const_planeAhead+at)(R1), PLDL1KEEP; \
	PRFM (const_planeAhead+at)(R2), PLDL1KEEP; \
	PRFM (const_planeAhead+at)(R3), PLDL1KEEP; \
	PRFM (const_planeAhead+at)(R4), PLDL1KEEP

#define QUANT_PRODUCT(FETCH, BLOCK, DOT, stripBytes) \
	LOAD_TILE;                          \
	MOVD  tile_planeStride(R0), R5;     \
	ADD   R5, R1, R2;                   \
	ADD   R5, R2, R3;                   \
	ADD   R5, R3, R4;                   \
	MOVD  tile_scales(R0), R5;          \
	VMOVI $0xf0, V31.B16;               \
panel:                                  \
	START_PANEL;                        \
	LSL   $1, R11;                      \
	MOVD  R17, R12;                     \
	MOVD  tile_count(R0), R13;          \
	ZERO_FOUR(0);                       \
zero:                                   \
	STORE_FOUR(0, 12, 0);               \
	STORE_FOUR(0, 12, 64);              \
	ADD   $128, R12;                    \
	SUB   $1, R13;                      \
	CBNZ  R13, zero;                    \
strip:                                  \
	FETCH;                              \
	AND   $1, R11, R12;                 \
	ADD   R12<<6, R17, R12;             \
	MOVD  tile_count(R0), R13;          \
	MOVD  R6, R14;                      \
rows:                                   \
	FOLLOW_R14;                         \
	CMP   $2, R13;                      \
	BLT   one;                          \
	BEQ   two;                          \
	BLOCK(ROWS_3, DOT);                 \
	ADD   R7, R16, R14;                 \
	ADD   $384, R12;                    \
	SUB   $3, R13;                      \
	CBNZ  R13, rows;                    \
	B     next;                         \
two:                                    \
	BLOCK(ROWS_2, DOT);                 \
	B     next;                         \
one:                                    \
	BLOCK(ROWS_1, DOT);                 \
next:                                   \
	ADD   $(stripBytes), R1;            \
	ADD   $(stripBytes), R2;            \
	ADD   $(stripBytes), R3;            \
	ADD   $(stripBytes), R4;            \
	ADD   $const_stripScales, R5;       \
	SUB   $1, R11;                      \
	TBNZ  $0, R11, strip;               \
	ADD   $Block__size, R6;             \
	CBNZ  R11, strip;                   \
	MOVD  R17, R12;                     \
	MOVD  tile_count(R0), R13;          \
	MOVD  R8, R14;                      \
	MOVBU tile_add(R0), R15;            \
result:                                 \
	LOAD_FOUR(0, 12, 0);                \
	LOAD_FOUR(4, 12, 64);               \
	CBZ   R15, store;                   \
	ADD_FOUR(0, 14, 0);                 \
	ADD_FOUR(4, 14, 64);                \
store:                                  \
	STORE_FOUR(0, 14, 0);               \
	STORE_FOUR(4, 14, 64);              \
	ADD   R9, R14;                      \
	ADD   $128, R12;                    \
	SUB   $1, R13;                      \
	CBNZ  R13, result;                  \
	NEXT_PANEL(panel);                  \
	RET

#define Q8_FETCH FETCH_PLANES(0); FETCH_PLANES(64)
#define Q8_PLANE(EACH, DOT, n) LOAD_FOUR(20, 1+n, 0); EACH(DOT, 2*n); LOAD_FOUR(20, 1+n, 64); EACH(DOT, 2*n+1)

#define Q8_BLOCK(EACH, DOT) \
	EACH(QUANT_START, 0);                         \
	Q8_PLANE(EACH, DOT, 0); Q8_PLANE(EACH, DOT, 1); \
	Q8_PLANE(EACH, DOT, 2); Q8_PLANE(EACH, DOT, 3); \
	LOAD_HALVES(20, 5, 0);                        \
	EACH(QUANT_SCALE, SCVTF_4S)

// A signed nibble at the top of a byte is 16 times its value. V31 masks the high ones.
#define Q4_PLANE(EACH, DOT, n) \
	LOAD_FOUR(24, 1+n, 0);                                                              \
	SHL_16B(20, 24, 4); SHL_16B(21, 25, 4); SHL_16B(22, 26, 4); SHL_16B(23, 27, 4);     \
	EACH(DOT, n);                                                                       \
	AND_16B(20, 24, 31); AND_16B(21, 25, 31); AND_16B(22, 26, 31); AND_16B(23, 27, 31); \
	EACH(DOT, n+4)

#define Q4_BLOCK(EACH, DOT) \
	EACH(QUANT_START, 0);                         \
	Q4_PLANE(EACH, DOT, 0); Q4_PLANE(EACH, DOT, 1); \
	Q4_PLANE(EACH, DOT, 2); Q4_PLANE(EACH, DOT, 3); \
	LOAD_HALVES(20, 5, 0);                        \
	EACH(QUANT_SCALE, SCVTF_SIXTEENTHS_4S)

// func tileF32NEON(args *tile)
TEXT ·tileF32NEON(SB), NOSPLIT, $0-8
	MOVD args+0(FP), R0
	FLOAT_PRODUCT(LOAD_FOUR, 64)

// func tileF16NEON(args *tile)
TEXT ·tileF16NEON(SB), NOSPLIT, $0-8
	MOVD args+0(FP), R0
	FLOAT_PRODUCT(LOAD_HALVES, 32)

// The frames hold the float sums of maxTileCount rows.

// func tileQ8NEON(args *tile)
TEXT ·tileQ8NEON(SB), 0, $2304-8
	MOVD args+0(FP), R0
	MOVD $sums-2304(SP), R17
	QUANT_PRODUCT(Q8_FETCH, Q8_BLOCK, DOT_WIDENING, 2*const_groupBytes)

// func tileQ4NEON(args *tile)
TEXT ·tileQ4NEON(SB), 0, $2304-8
	MOVD args+0(FP), R0
	MOVD $sums-2304(SP), R17
	QUANT_PRODUCT(FETCH_PLANES(0), Q4_BLOCK, DOT_WIDENING, const_groupBytes)

// func tileQ8DotProd(args *tile)
TEXT ·tileQ8DotProd(SB), 0, $2304-8
	MOVD args+0(FP), R0
	MOVD $sums-2304(SP), R17
	QUANT_PRODUCT(Q8_FETCH, Q8_BLOCK, DOT_PRODUCT, 2*const_groupBytes)

// func tileQ4DotProd(args *tile)
TEXT ·tileQ4DotProd(SB), 0, $2304-8
	MOVD args+0(FP), R0
	MOVD $sums-2304(SP), R17
	QUANT_PRODUCT(FETCH_PLANES(0), Q4_BLOCK, DOT_PRODUCT, const_groupBytes)
