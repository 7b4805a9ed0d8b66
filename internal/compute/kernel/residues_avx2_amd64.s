#include "go_asm.h"
#include "textflag.h"
#include "residues_amd64.h"

// VPMADDUBSW wants one side unsigned, and would saturate with a bias. So a token's signs move to the weights, and then
// two products of residues fit in 16 bits. Y15 holds 16-bit ones.
#define LOAD_ONES VPCMPEQW Y15, Y15, Y15; VPSRLW $15, Y15, Y15
#define DOT(w, x, size, sum) VPSIGNB x, w, Y14; VPMADDUBSW Y14, size, Y14; VPMADDWD Y15, Y14, Y14; VPADDD Y14, sum, sum

// Each product is expanded for one token and for two. A token has four vectors of sums.
#define EVERY_TOKEN(PASS) \
	CMPQ DX, $2;                \
	JLT  one;                   \
two:                            \
	PASS(TOKENS_2, step2, columns2); \
	SUBQ $2, DX;                \
	JZ   done;                  \
	CMPQ DX, $2;                \
	JGE  two;                   \
one:                            \
	PASS(TOKENS_1, step1, columns1); \
done:                           \
	NOP

#define TOKENS_1(F, w) F(w, (R13), Y8, Y9, Y0, Y1, Y2, Y3, X0)
#define TOKENS_2(F, w) TOKENS_1(F, w); F(w, (R13)(R9*1), Y10, Y11, Y4, Y5, Y6, Y7, X4)

#define ZERO_SUMS(w, src, x, size, a, b, c, d, low) VPXOR a, a, a; VPXOR b, b, b; VPXOR c, c, c; VPXOR d, d, d
#define NEXT_TOKEN(w, src, x, size, a, b, c, d, low) ADDQ R9, SI; ADDQ R8, DI

#define LOAD_TOKEN(w, src, x, size, a, b, c, d, low) VMOVDQU src, x; VPABSB x, size
#define DOT_A(w, src, x, size, a, b, c, d, low) DOT(w, x, size, a)
#define DOT_B(w, src, x, size, a, b, c, d, low) DOT(w, x, size, b)
#define DOT_C(w, src, x, size, a, b, c, d, low) DOT(w, x, size, c)
#define DOT_D(w, src, x, size, a, b, c, d, low) DOT(w, x, size, d)

#define STORE_DOTS(w, src, x, size, a, b, c, d, low) \
	FOLD_FOUR(a, b, c, d, Y14); \
	VEXTRACTI128 $1, a, X14;    \
	VPADDD       X14, low, low; \
	STORE_BANDS(low)

#define DOTS_PASS(EACH, step, unused) \
	EACH(ZERO_SUMS, 0);                    \
	MOVQ    R10, BX;                       \
	MOVQ    SI, R13;                       \
	MOVQ    residueTile_cols(AX), CX;      \
	PCALIGN $32;                           \
step:                                      \
	EACH(LOAD_TOKEN, 0);                   \
	VMOVDQU ROW_0, Y12; EACH(DOT_A, Y12);  \
	VMOVDQU ROW_1, Y12; EACH(DOT_B, Y12);  \
	VMOVDQU ROW_2, Y12; EACH(DOT_C, Y12);  \
	VMOVDQU ROW_3, Y12; EACH(DOT_D, Y12);  \
	FETCH_BANDS;                           \
	ADDQ    $32, BX;                       \
	ADDQ    $32, R13;                      \
	SUBQ    $32, CX;                       \
	JNZ     step;                          \
	EACH(STORE_DOTS, 0)

// func dotsAVX2(args *residueTile)
TEXT ·dotsAVX2(SB), NOSPLIT, $0-8
	MOVQ args+0(FP), AX
	LOAD_RESIDUE_TILE
	LOAD_ONES

strip:
	FIRST_TOKEN
	EVERY_TOKEN(DOTS_PASS)
	NEXT_STRIP(strip)
	VZEROUPPER
	RET

// A token's sums cover 32 columns, and Y8 to Y11 hold four rows of those.
#define STACK_ADD(w, src, x, size, a, b, c, d, low) \
	VPBROADCASTD src, Y12;                         \
	VPABSB       Y12, Y13;                         \
	DOT(Y8, Y12, Y13, a);  DOT(Y9, Y12, Y13, b);   \
	DOT(Y10, Y12, Y13, c); DOT(Y11, Y12, Y13, d)

#define ADD_LANES(lanes, a, b, at) VPERM2I128 $lanes, b, a, Y14; VPADDD at(BX), Y14, Y14; VMOVDQU Y14, at(BX)

#define STACK_STORE(w, src, x, size, a, b, c, d, low) \
	ADD_LANES(0x20, a, b, 0);  ADD_LANES(0x20, c, d, 32); \
	ADD_LANES(0x31, a, b, 64); ADD_LANES(0x31, c, d, 96); \
	ADDQ R8, BX

// CX is the column. BX and R13 move down the rows, which R15 counts.
#define STACK_PASS(EACH, step, columns) \
	XORL       CX, CX;                         \
columns:                                       \
	EACH(ZERO_SUMS, 0);                        \
	LEAQ       (R10)(CX*1), BX;                \
	MOVQ       SI, R13;                        \
	MOVL       $(const_stackRows/4), R15;      \
	PCALIGN    $32;                            \
step:                                          \
	INTERLEAVE(Y8, Y9, Y10, Y11, Y12, Y13);    \
	EACH(STACK_ADD, 0);                        \
	FETCH_STACK;                               \
	ADDQ       $4, R13;                        \
	DECL       R15;                            \
	JNZ        step;                           \
	LEAQ       (DI)(CX*4), BX;                 \
	EACH(STACK_STORE, 0);                      \
	ADDQ       $32, CX;                        \
	CMPQ       CX, residueTile_cols(AX);       \
	JLT        columns;                        \
	EACH(NEXT_TOKEN, 0)

// func addStackAVX2(args *residueTile)
TEXT ·addStackAVX2(SB), NOSPLIT, $0-8
	MOVQ args+0(FP), AX
	LOAD_RESIDUE_TILE
	LOAD_ONES
	FIRST_TOKEN
	EVERY_TOKEN(STACK_PASS)
	VZEROUPPER
	RET
