#include "go_asm.h"
#include "textflag.h"
#include "neon_arm64.h"

// Each product is written once, and expanded for one token and for four, with SDOT and without.
// TOKENS_n(F, a) applies F to each token, passing a and its index. A token has four vectors of sums, from V0. The general registers:
//
//	R0  the residueTile                 R1  the first row of w in use    R2  its stride
//	R3  the first token of x in use     R4  its stride
//	R5  that token's sums               R6  their stride
//	R7  tokens left                     R8  the next byte to prefetch    R9  how far a step moves it
#define TOKENS_1(F, a) F(a, 0)
#define TOKENS_4(F, a) F(a, 0); F(a, 1); F(a, 2); F(a, 3)

#define LOAD_RESIDUE_TILE \
	MOVD residueTile_w(R0), R1;         \
	MOVD residueTile_wStride(R0), R2;   \
	MOVD residueTile_xStride(R0), R4;   \
	MOVD residueTile_sumStride(R0), R6; \
	MOVD residueTile_fetchStep(R0), R9

#define FIRST_TOKEN \
	MOVD residueTile_x(R0), R3;          \
	MOVD residueTile_tokens(R0), R7;     \
	MOVD residueTile_fetchStart(R0), R8; \
	ADD  R1, R8

#define EVERY_TOKEN(PASS, DOT) \
	CMP  $4, R7;                    \
	BLT  one;                       \
four:                               \
	PASS(TOKENS_4, DOT, 4, step4);  \
	CBZ  R7, done;                  \
	CMP  $4, R7;                    \
	BGE  four;                      \
one:                                \
	PASS(TOKENS_1, DOT, 1, step1);  \
	CBNZ R7, one;                   \
done:                               \
	NOP

#define FETCH PRFM (R8), PLDL1KEEP; ADD R9, R8
#define ZERO_SUMS(a, token) ZERO_FOUR(4*token)

// V16 to V19 hold four rows, whose starts are in R10 to R13, and V20 to V23 the tokens, whose starts are in R14 to R17.
// R19 is the column, R20 the number of them, R21 counts rows, and R22 is the strip's sums.
#define DOT_PRODUCT(sums, w, x) SDOT_4S(sums, w, x)

// Two products of residues fit in 16 bits.
#define DOT_WIDENING(sums, w, x) SMULL_8H(8+w, w, x); SMLAL2_8H(8+w, w, x); SADALP_4S(sums, 8+w)

#define DOT_TOKEN(DOT, token) \
	LOAD_INDEXED(20+token, 14+token, 19);                       \
	DOT(4*token, 16, 20+token);   DOT(4*token+1, 17, 20+token); \
	DOT(4*token+2, 18, 20+token); DOT(4*token+3, 19, 20+token)

#define STORE_DOTS(a, token) \
	ADDP_4S(24, 4*token, 4*token+1);   \
	ADDP_4S(25, 4*token+2, 4*token+3); \
	ADDP_4S(24, 24, 25);               \
	VST1.P V24.S[0], (R5)(R6);         \
	VST1.P V24.S[1], (R5)(R6);         \
	VST1.P V24.S[2], (R5)(R6);         \
	VST1.P V24.S[3], (R5)(R6);         \
	ADD   R4, R3

// Steps take the bands in turns, so each is fetched at least once in 64 bytes.
#define FETCH_BAND ADD $1, R23; AND $3, R23; MADD R2, R8, R23, R24; PRFM (R24), PLDL1KEEP; ADD R9, R8

#define DOTS_PASS(EACH, DOT, tokens, step) \
	EACH(ZERO_SUMS, 0);                                 \
	MOVD R3, R14;                                       \
	ADD  R4, R14, R15; ADD R4, R15, R16; ADD R4, R16, R17; \
	MOVD ZR, R19;                                       \
step:                                                   \
	LOAD_INDEXED(16, 10, 19); LOAD_INDEXED(17, 11, 19); \
	LOAD_INDEXED(18, 12, 19); LOAD_INDEXED(19, 13, 19); \
	EACH(DOT_TOKEN, DOT);                               \
	FETCH_BAND;                                         \
	ADD  $16, R19;                                      \
	CMP  R20, R19;                                      \
	BLT  step;                                          \
	EACH(STORE_DOTS, 0);                                \
	SUB  $tokens, R7

#define DOTS(DOT) \
	LOAD_RESIDUE_TILE;              \
	MOVD residueTile_cols(R0), R20; \
	MOVD residueTile_rows(R0), R21; \
	MOVD residueTile_sums(R0), R22; \
strip:                              \
	FIRST_TOKEN;                    \
	MOVD R22, R5;                   \
	MOVD R1, R10;                   \
	ADD  R2, R10, R11; ADD R2, R11, R12; ADD R2, R12, R13; \
	EVERY_TOKEN(DOTS_PASS, DOT);    \
	ADD  R4, R1;                    \
	ADD  $4, R22;                   \
	SUB  $1, R21;                   \
	CBNZ R21, strip;                \
	RET

// func dotsDotProd(args *residueTile)
TEXT ·dotsDotProd(SB), NOSPLIT, $0-8
	MOVD args+0(FP), R0
	DOTS(DOT_PRODUCT)

// func dotsNEON(args *residueTile)
TEXT ·dotsNEON(SB), NOSPLIT, $0-8
	MOVD args+0(FP), R0
	DOTS(DOT_WIDENING)

// A token's sums cover 16 columns, and its values are in two vectors from V24. V16 to V19 hold group g of four rows, interleaved.
// R10 moves down the rows, R11 down the tokens' sums, R19 is the column, and R20 the number of them.
#define VALUES(g, token) (24+2*token+(g)/4)
#define STACK_VALUES(a, token) LOAD_PAIR(VALUES(0, token), 3, 0); ADD R4, R3
#define STACK_LOAD(a, token) LOAD_FOUR(4*token, 11, 0); ADD R6, R11
#define STACK_STORE(a, token) STORE_FOUR(4*token, 11, 0); ADD R6, R11
#define NEXT_SUMS(a, token) ADD R6, R5

#define STACK_PRODUCT(g, token) \
	SDOT_LANE(4*token, 16, VALUES(g, token), (g)&3);   SDOT_LANE(4*token+1, 17, VALUES(g, token), (g)&3); \
	SDOT_LANE(4*token+2, 18, VALUES(g, token), (g)&3); SDOT_LANE(4*token+3, 19, VALUES(g, token), (g)&3)

#define WIDEN(sums, w) SMULL_8H(21, w, 20); SMULL2_8H(22, w, 20); ADDP_8H(21, 21, 22); SADALP_4S(sums, 21)

#define STACK_WIDENING(g, token) \
	DUP_LANE(20, VALUES(g, token), (g)&3);    \
	WIDEN(4*token, 16); WIDEN(4*token+1, 17); \
	WIDEN(4*token+2, 18); WIDEN(4*token+3, 19)

#define NEXT_ROW(v) LOAD_INDEXED(v, 10, 19); ADD R2, R10

#define GROUP(EACH, DOT, g) \
	NEXT_ROW(16); NEXT_ROW(17); NEXT_ROW(18); NEXT_ROW(19);                                   \
	ZIP1_16B(20, 16, 17); ZIP2_16B(21, 16, 17); ZIP1_16B(22, 18, 19); ZIP2_16B(23, 18, 19); \
	ZIP1_8H(16, 20, 22); ZIP2_8H(17, 20, 22); ZIP1_8H(18, 21, 23); ZIP2_8H(19, 21, 23);     \
	EACH(DOT, g);                                                                           \
	FETCH

#define STACK_PASS(EACH, DOT, tokens, step) \
	EACH(STACK_VALUES, 0); \
	MOVD ZR, R19;          \
step:                      \
	ADD  R19<<2, R5, R11;  \
	EACH(STACK_LOAD, 0);   \
	MOVD R1, R10;          \
	GROUP(EACH, DOT, 0); GROUP(EACH, DOT, 1); GROUP(EACH, DOT, 2); GROUP(EACH, DOT, 3); \
	GROUP(EACH, DOT, 4); GROUP(EACH, DOT, 5); GROUP(EACH, DOT, 6); GROUP(EACH, DOT, 7); \
	ADD  R19<<2, R5, R11;  \
	EACH(STACK_STORE, 0);  \
	ADD  $16, R19;         \
	CMP  R20, R19;         \
	BLT  step;             \
	EACH(NEXT_SUMS, 0);    \
	SUB  $tokens, R7

#define STACK(DOT) \
	LOAD_RESIDUE_TILE;              \
	FIRST_TOKEN;                    \
	MOVD residueTile_sums(R0), R5;  \
	MOVD residueTile_cols(R0), R20; \
	EVERY_TOKEN(STACK_PASS, DOT);   \
	RET

// func addStackDotProd(args *residueTile)
TEXT ·addStackDotProd(SB), NOSPLIT, $0-8
	MOVD args+0(FP), R0
	STACK(STACK_PRODUCT)

// func addStackNEON(args *residueTile)
TEXT ·addStackNEON(SB), NOSPLIT, $0-8
	MOVD args+0(FP), R0
	STACK(STACK_WIDENING)
