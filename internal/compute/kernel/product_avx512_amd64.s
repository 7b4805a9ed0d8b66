#include "go_asm.h"
#include "textflag.h"
#include "tile_amd64.h"

// Each product is written once, as a macro, and expanded for one to six rows of src.
// ROWS_n(F, g) applies F to each row, passing its addresses, the two vectors of float sums that
// cover a panel, and two of integer sums. R12 is the fourth row of src, and R13 that of dst.
// Z24 and Z25 hold weights.
#define ROWS_1(F, g) F(g, (SI), (DI), Z0, Z1, Z12, Z13)
#define ROWS_2(F, g) ROWS_1(F, g); F(g, (SI)(R9*1), (DI)(R8*1), Z2, Z3, Z14, Z15)
#define ROWS_3(F, g) ROWS_2(F, g); F(g, (SI)(R9*2), (DI)(R8*2), Z4, Z5, Z16, Z17)
#define ROWS_4(F, g) ROWS_3(F, g); F(g, (R12), (R13), Z6, Z7, Z18, Z19)
#define ROWS_5(F, g) ROWS_4(F, g); F(g, (R12)(R9*1), (R13)(R8*1), Z8, Z9, Z20, Z21)
#define ROWS_6(F, g) ROWS_5(F, g); F(g, (R12)(R9*2), (R13)(R8*2), Z10, Z11, Z22, Z23)

#define ZERO(g, src, dst, a, b, i, j) VPXORD a, a, a; VPXORD b, b, b
#define ADD(g, src, dst, a, b, i, j) VADDPS dst, a, a; VADDPS 64 dst, b, b
#define STORE(g, src, dst, a, b, i, j) VMOVUPS a, dst; VMOVUPS b, 64 dst

// STEP consumes one step of a panel, and moves BX. It may use the label that it is given. SI then moves by srcBytes.
#define TILE(EACH, STEP, srcBytes, panel, step, fetched, store) \
panel:                              \
	START_PANEL;                    \
	LEAQ (SI)(R9*2), R12;           \
	ADDQ R9, R12;                   \
	EACH(ZERO, 0);                  \
	PCALIGN $32;                    \
step:                               \
	STEP(EACH, fetched);            \
	ADDQ $srcBytes, SI;             \
	ADDQ $srcBytes, R12;            \
	DECQ CX;                        \
	JNZ  step;                      \
	LEAQ (DI)(R8*2), R13;           \
	ADDQ R8, R13;                   \
	CMPB tile_add(AX), $0;          \
	JEQ  store;                     \
	EACH(ADD, 0);                   \
store:                              \
	EACH(STORE, 0);                 \
	ADDQ $(4*const_PanelRows), DI;  \
	ADDQ tile_panelStride(AX), R10; \
	DECQ DX;                        \
	JNZ  panel;                     \
	VZEROUPPER;                     \
	RET

#define PRODUCT(STEP, srcBytes) \
	CMPQ tile_count(AX), $2; JLT one; JEQ two;          \
	CMPQ tile_count(AX), $4; JLT three; JEQ four;       \
	CMPQ tile_count(AX), $6; JLT five;                  \
	TILE(ROWS_6, STEP, srcBytes, six, step6, fetched6, store6);   \
	TILE(ROWS_5, STEP, srcBytes, five, step5, fetched5, store5);  \
	TILE(ROWS_4, STEP, srcBytes, four, step4, fetched4, store4);  \
	TILE(ROWS_3, STEP, srcBytes, three, step3, fetched3, store3); \
	TILE(ROWS_2, STEP, srcBytes, two, step2, fetched2, store2);   \
	TILE(ROWS_1, STEP, srcBytes, one, step1, fetched1, store1)

#define SOMETIMES(FETCH, fetched) TESTB $(const_Lookahead-1), CX; JNZ fetched; FETCH; fetched: NOP
#define FLOAT_ROW(g, src, dst, a, b, i, j) VBROADCASTSS src, Z26; VFMADD231PS Z24, Z26, a; VFMADD231PS Z25, Z26, b
#define F32_STEP(EACH, fetched) SOMETIMES(FETCH_F32, fetched); LOAD_F32(0, Z24); LOAD_F32(16, Z25); EACH(FLOAT_ROW, 0); ADDQ $COLUMN_F32, BX
#define F16_STEP(EACH, fetched) SOMETIMES(FETCH_F16, fetched); LOAD_F16(0, Z24); LOAD_F16(16, Z25); EACH(FLOAT_ROW, 0); ADDQ $COLUMN_F16, BX

// func tileF32AVX512(args *tile)
TEXT ·tileF32AVX512(SB), NOSPLIT, $0-8
	MOVQ args+0(FP), AX
	LOAD_TILE
	PRODUCT(F32_STEP, 4)

// func tileF16AVX512(args *tile)
TEXT ·tileF16AVX512(SB), NOSPLIT, $0-8
	MOVQ args+0(FP), AX
	LOAD_TILE
	PRODUCT(F16_STEP, 4)

// Quantised weights: both strips of a panel at once.
#define Q8_START(g, src, dst, a, b, i, j) VPBROADCASTD (Block_counter) src, i; VMOVDQA32 i, j
#define Q8_DOT(g, src, dst, a, b, i, j) VPBROADCASTD (Block_quants+4*g) src, Z26; VPDPBUSD Z26, Z24, i; VPDPBUSD Z26, Z25, j

#define Q8_SCALE(g, src, dst, a, b, i, j) \
	VBROADCASTSS (Block_scale) src, Z26; \
	VMULPS       Z26, Z24, Z27;          \
	VMULPS       Z26, Z25, Z28;          \
	VCVTDQ2PS    i, i;                   \
	VCVTDQ2PS    j, j;                   \
	VFMADD231PS  Z27, i, a;              \
	VFMADD231PS  Z28, j, b

#define SCALES(EACH) FETCH_SCALES; VCVTPH2PS (R11), Z24; VCVTPH2PS const_stripScales(R11), Z25; EACH(Q8_SCALE, 0); ADDQ $(2*const_stripScales), R11

#define Q8_GROUPS(EACH, plane, g) \
	VMOVDQU32 plane, Z24;    VMOVDQU32 128 plane, Z25; EACH(Q8_DOT, g); \
	VMOVDQU32 64 plane, Z24; VMOVDQU32 192 plane, Z25; EACH(Q8_DOT, (g+1))

#define Q8_STEP(EACH, fetched) \
	EACH(Q8_START, 0);                              \
	FETCH_PLANES(0);   Q8_GROUPS(EACH, PLANE_0, 0); \
	FETCH_PLANES(64);  Q8_GROUPS(EACH, PLANE_1, 2); \
	FETCH_PLANES(128); Q8_GROUPS(EACH, PLANE_2, 4); \
	FETCH_PLANES(192); Q8_GROUPS(EACH, PLANE_3, 6); \
	SCALES(EACH);                                   \
	ADDQ $(4*const_groupBytes), BX

// func tileQ8AVX512(args *tile)
TEXT ·tileQ8AVX512(SB), NOSPLIT, $0-8
	MOVQ args+0(FP), AX
	LOAD_TILE
	LOAD_PLANES
	PRODUCT(Q8_STEP, Block__size)

// Q4 weights are widened to bytes, and then multiplied as Q8's are. Z29 and Z30 keep the high nibbles, and Z31 is the mask.
#define Q4_START(g, src, dst, a, b, i, j) VPBROADCASTD (Block_counter) src, i; VPSRAD $4, i, i; VMOVDQA32 i, j

#define Q4_GROUPS(EACH, plane, g) \
	VMOVDQU32 plane, Z24; VMOVDQU32 64 plane, Z25;               \
	VPSRLD $4, Z24, Z29; VPSRLD $4, Z25, Z30;                    \
	VPANDD Z31, Z24, Z24; VPANDD Z31, Z25, Z25; EACH(Q8_DOT, g); \
	VPANDD Z31, Z29, Z24; VPANDD Z31, Z30, Z25; EACH(Q8_DOT, (g+4))

#define Q4_STEP(EACH, fetched) \
	EACH(Q4_START, 0);                                                          \
	FETCH_PLANES(0);  Q4_GROUPS(EACH, PLANE_0, 0); Q4_GROUPS(EACH, PLANE_1, 1); \
	FETCH_PLANES(64); Q4_GROUPS(EACH, PLANE_2, 2); Q4_GROUPS(EACH, PLANE_3, 3); \
	SCALES(EACH);                                                               \
	ADDQ $(2*const_groupBytes), BX

// func tileQ4AVX512(args *tile)
TEXT ·tileQ4AVX512(SB), NOSPLIT, $0-8
	MOVQ         args+0(FP), AX
	MOVL         $0x0f0f0f0f, BX
	VPBROADCASTD BX, Z31
	LOAD_TILE
	LOAD_PLANES
	PRODUCT(Q4_STEP, Block__size)
