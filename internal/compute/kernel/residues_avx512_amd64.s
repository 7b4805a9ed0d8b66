#include "go_asm.h"
#include "textflag.h"
#include "residues_amd64.h"

// VPDPBUSD wants one side unsigned, so a token's values get 128 added, and 128 times the weights' sum comes off afterwards.
// Sums may wrap round on the way. Z15 holds 128 in every byte.
#define LOAD_BIAS MOVL $0x80808080, CX; VPBROADCASTD CX, Z15

#define ALIGNED_FRAME(r) LEAQ 63(SP), r; ANDQ $-64, r

// Z0 to Z3 hold the strip's rows, and X14 what comes off their sums.
#define DOTS_1(F, v) F(v, (R13), Z16, Z17, Z18, Z19)
#define DOTS_4(F, v) DOTS_1(F, v); F(v, (R13)(R9*1), Z20, Z21, Z22, Z23); F(v, (R13)(R9*2), Z24, Z25, Z26, Z27); F(v, (R13)(R15*1), Z28, Z29, Z30, Z31)

#define ZERO_DOTS(v, x, a, b, c, d) VPXORD a, a, a; VPXORD b, b, b; VPXORD c, c, c; VPXORD d, d, d
#define FOUR_DOTS(x, a, b, c, d) VPDPBUSD Z0, x, a; VPDPBUSD Z1, x, b; VPDPBUSD Z2, x, c; VPDPBUSD Z3, x, d
#define DOT_TOKEN(v, x, a, b, c, d) VMOVUPS x, v; VPXORD Z15, Z4, Z4; FOUR_DOTS(Z4, a, b, c, d)
#define DOT_BIAS(v, x, a, b, c, d) FOUR_DOTS(Z15, a, b, c, d)
#define NO_FETCH

// Leaves the four sums in X4.
#define TOTAL_DOTS(a, b, c, d) \
	FOLD_FOUR(a, b, c, d, Z4);  \
	VEXTRACTI64X4 $1, a, Y4;    \
	VPADDD        a, Z4, Z4;    \
	VEXTRACTI128  $1, Y4, X5;   \
	VPADDD        X5, X4, X4

#define STORE_DOTS(v, x, a, b, c, d) TOTAL_DOTS(a, b, c, d); VPSUBD X14, X4, X4; STORE_BANDS(X4)

// Where the columns end in half a vector, the pass starts with one. Loading it clears the other half.
#define PASS(EACH, DOT, FETCHING, step, done) \
	EACH(ZERO_DOTS, 0);                 \
	MOVQ    R10, BX;                    \
	MOVQ    SI, R13;                    \
	MOVQ    residueTile_cols(AX), CX;   \
	TESTB   $32, CX;                    \
	JZ      step;                       \
	VMOVUPS ROW_0, Y0; VMOVUPS ROW_1, Y1; VMOVUPS ROW_2, Y2; VMOVUPS ROW_3, Y3; \
	EACH(DOT, Y4);                      \
	FETCHING;                           \
	ADDQ    $32, BX;                    \
	ADDQ    $32, R13;                   \
	SUBQ    $32, CX;                    \
	JZ      done;                       \
	PCALIGN $32;                        \
step:                                   \
	VMOVUPS ROW_0, Z0; VMOVUPS ROW_1, Z1; VMOVUPS ROW_2, Z2; VMOVUPS ROW_3, Z3; \
	EACH(DOT, Z4);                      \
	FETCHING;                           \
	ADDQ    $64, BX;                    \
	ADDQ    $64, R13;                   \
	SUBQ    $64, CX;                    \
	JNZ     step;                       \
done:                                   \
	NOP

// func dotsAVX512(args *residueTile)
TEXT ·dotsAVX512(SB), NOSPLIT, $0-8
	MOVQ args+0(FP), AX
	LOAD_RESIDUE_TILE
	LOAD_BIAS
	LEAQ (R9)(R9*2), R15

strip:
	FIRST_TOKEN
	PASS(DOTS_1, DOT_BIAS, NO_FETCH, step0, done0)
	TOTAL_DOTS(Z16, Z17, Z18, Z19)
	VMOVDQA X4, X14
	CMPQ    DX, $4
	JLT     one

four:
	PASS(DOTS_4, DOT_TOKEN, FETCH_BANDS, step4, done4)
	DOTS_4(STORE_DOTS, 0)
	SUBQ $4, DX
	JZ   next
	CMPQ DX, $4
	JGE  four

one:
	PASS(DOTS_1, DOT_TOKEN, FETCH_BANDS, step1, done1)
	DOTS_1(STORE_DOTS, 0)
	DECQ DX
	JNZ  one

next:
	NEXT_STRIP(strip)
	VZEROUPPER
	RET

// A token has two vectors of sums, for 32 columns, and its biased values at an offset in the frame. Z12 and Z13 sum the bias.
#define STACK_1(F) F(0, Z16, Z17)
#define STACK_8(F) STACK_1(F); F(32, Z18, Z19); F(64, Z20, Z21); F(96, Z22, Z23); F(128, Z24, Z25); F(160, Z26, Z27); F(192, Z28, Z29); F(224, Z30, Z31)

#define STACK_BIAS(at, a, b) VPXOR (SI), Y15, Y0; VMOVDQA Y0, at(R15); ADDQ R9, SI
#define STACK_ZERO(at, a, b) VPXORD a, a, a; VPXORD b, b, b
#define STACK_DOTS(x, a, b) VPDPBUSD Z0, x, a; VPDPBUSD Z2, x, b
#define STACK_ADD(at, a, b) VPBROADCASTD at(R15), Z4; STACK_DOTS(Z4, a, b)

// Interleaving leaves columns 0, 16, 4 and 20 at the start of a's lanes, and 8, 24, 12 and 28 at b's.
#define STACK_STORE(at, a, b) \
	VPSUBD     Z12, a, a;        \
	VPSUBD     Z13, b, b;        \
	VSHUFI32X4 $0x88, b, a, Z0;  \
	VSHUFI32X4 $0xdd, b, a, Z1;  \
	VPADDD     (BX), Z0, Z0;     \
	VPADDD     64(BX), Z1, Z1;   \
	VMOVUPS    Z0, (BX);         \
	VMOVUPS    Z1, 64(BX);       \
	ADDQ       R8, BX

// Each step interleaves four rows. R10 and R13 move along the columns, and BX and R15 down the rows.
#define STACK(EACH, tokens, columns, step) \
	ALIGNED_FRAME(R15);                    \
	EACH(STACK_BIAS);                      \
	MOVQ         residueTile_w(AX), R10;   \
	MOVQ         DI, R13;                  \
	MOVQ         residueTile_cols(AX), CX; \
columns:                                   \
	EACH(STACK_ZERO);                      \
	STACK_ZERO(0, Z12, Z13);               \
	MOVQ         R10, BX;                  \
	PCALIGN      $32;                      \
step:                                      \
	INTERLEAVE(Y0, Y1, Y2, Y3, Y4, Y5);    \
	VINSERTI64X4 $1, Y1, Z0, Z0;           \
	VINSERTI64X4 $1, Y3, Z2, Z2;           \
	STACK_DOTS(Z15, Z12, Z13);             \
	EACH(STACK_ADD);                       \
	FETCH_STACK;                           \
	ADDQ         $4, R15;                  \
	TESTB        $31, R15;                 \
	JNZ          step;                     \
	SUBQ         $32, R15;                 \
	MOVQ         R13, BX;                  \
	EACH(STACK_STORE);                     \
	ADDQ         $32, R10;                 \
	ADDQ         $128, R13;                \
	SUBQ         $32, CX;                  \
	JNZ          columns;                  \
	LEAQ         (DI)(R8*tokens), DI;      \
	SUBQ         $tokens, DX

// func addStackAVX512(args *residueTile)
TEXT ·addStackAVX512(SB), NOSPLIT, $320-8
	MOVQ args+0(FP), AX
	LOAD_RESIDUE_TILE
	LOAD_BIAS
	FIRST_TOKEN
	CMPQ DX, $8
	JLT  one

eight:
	STACK(STACK_8, 8, columns8, step8)
	JZ   done
	CMPQ DX, $8
	JGE  eight

one:
	STACK(STACK_1, 1, columns1, step1)
	JNZ one

done:
	VZEROUPPER
	RET
