#include "go_asm.h"
#include "textflag.h"
#include "residues_amd64.h"

// Residues fill a byte, so VPMADDUBSW would saturate. They are widened to 16 bits instead.

#define ZERO_FOUR(a, b, c, d) VPXOR a, a, a; VPXOR b, b, b; VPXOR c, c, c; VPXOR d, d, d
#define MULTIPLY_ADD(w, x, sum) VPMADDWD w, x, Y15; VPADDD Y15, sum, sum

// Adds a token's four sums to those in memory, and moves on to the next token's.
#define STORE_DOTS(a, b, c, d, low) \
	FOLD_FOUR(a, b, c, d, Y15); \
	VEXTRACTI128 $1, a, X15;    \
	VPADDD       (DI), low, low; \
	VPADDD       X15, low, low; \
	VMOVDQU      low, (DI);     \
	ADDQ         R8, DI

// Y12 and Y13 hold two of the widened rows, and the other two are read from memory.
#define DOT_TOKEN(at, x, a, b, c, d) \
	VPMOVSXBW at x, Y14;                 \
	MULTIPLY_ADD(Y12, Y14, a);           \
	MULTIPLY_ADD(Y13, Y14, b);           \
	MULTIPLY_ADD((8*at+64)(BX), Y14, c); \
	MULTIPLY_ADD((8*at+96)(BX), Y14, d)

// Both of these take 16 columns.
#define DOT_THREE(at) \
	VMOVDQA (8*at)(BX), Y12;                    \
	VMOVDQA (8*at+32)(BX), Y13;                 \
	DOT_TOKEN(at, (R13), Y0, Y1, Y2, Y3);       \
	DOT_TOKEN(at, (R13)(R9*1), Y4, Y5, Y6, Y7); \
	DOT_TOKEN(at, (R13)(R9*2), Y8, Y9, Y10, Y11)

#define DOT_ONE(at) \
	VPMOVSXBW at(R13), Y14;                              \
	VPMOVSXBW at ROW_0, Y12; MULTIPLY_ADD(Y12, Y14, Y0); \
	VPMOVSXBW at ROW_1, Y12; MULTIPLY_ADD(Y12, Y14, Y1); \
	VPMOVSXBW at ROW_2, Y12; MULTIPLY_ADD(Y12, Y14, Y2); \
	VPMOVSXBW at ROW_3, Y12; MULTIPLY_ADD(Y12, Y14, Y3)

#define START_PASS MOVQ SI, R13; MOVQ residueTile_cols(AX), CX
#define NEXT_STEP(step) FETCH_BANDS; ADDQ $32, R13; SUBQ $32, CX; JNZ step

// For three tokens or more, a strip is widened once, into the frame, which holds dotColumns of it.
// func addDotsAVX2(args *residueTile)
TEXT ·addDotsAVX2(SB), 0, $16448-8
	MOVQ args+0(FP), AX
	LOAD_RESIDUE_TILE

strip:
	FIRST_TOKEN
	CMPQ DX, $3
	JLT  one
	MOVQ R10, BX
	MOVQ residueTile_cols(AX), CX
	ALIGNED_FRAME(R13)

widen:
	VPMOVSXBW ROW_0, Y0
	VPMOVSXBW ROW_1, Y1
	VPMOVSXBW ROW_2, Y2
	VPMOVSXBW ROW_3, Y3
	VMOVDQA   Y0, (R13)
	VMOVDQA   Y1, 32(R13)
	VMOVDQA   Y2, 64(R13)
	VMOVDQA   Y3, 96(R13)
	ADDQ      $16, BX
	ADDQ      $128, R13
	SUBQ      $16, CX
	JNZ       widen

three:
	ZERO_FOUR(Y0, Y1, Y2, Y3)
	ZERO_FOUR(Y4, Y5, Y6, Y7)
	ZERO_FOUR(Y8, Y9, Y10, Y11)
	ALIGNED_FRAME(BX)
	START_PASS
	PCALIGN $32

step3:
	DOT_THREE(0)
	DOT_THREE(16)
	ADDQ    $256, BX
	NEXT_STEP(step3)
	STORE_DOTS(Y0, Y1, Y2, Y3, X0)
	STORE_DOTS(Y4, Y5, Y6, Y7, X4)
	STORE_DOTS(Y8, Y9, Y10, Y11, X8)
	LEAQ    (SI)(R9*2), SI
	ADDQ    R9, SI
	SUBQ    $3, DX
	JZ      next
	CMPQ    DX, $3
	JGE     three

one:
	ZERO_FOUR(Y0, Y1, Y2, Y3)
	MOVQ R10, BX
	START_PASS
	PCALIGN $32

step1:
	DOT_ONE(0)
	DOT_ONE(16)
	ADDQ $32, BX
	NEXT_STEP(step1)
	STORE_DOTS(Y0, Y1, Y2, Y3, X0)
	ADDQ R9, SI
	DECQ DX
	JNZ  one

next:
	NEXT_STRIP(strip)
	VZEROUPPER
	RET

// A token has two vectors of sums, for 16 columns, and its values, widened, at an offset in the frame.
#define STACK_1(F) F(0, (R13), Y0, Y1)
#define STACK_4(F) STACK_1(F); F(64, (R13)(R8*1), Y2, Y3); F(128, (R13)(R8*2), Y4, Y5); F(192, (R13)(R12*1), Y6, Y7)

#define STACK_WIDEN(at, sums, a, b) \
	VPMOVSXBW (SI), a; VPMOVSXBW 16(SI), b; VMOVDQA a, at(R15); VMOVDQA b, (at+32)(R15); ADDQ R9, SI

#define STACK_LOAD(at, sums, a, b) VMOVDQU sums, a; VMOVDQU 32 sums, b
#define STACK_STORE(at, sums, a, b) VMOVDQU a, sums; VMOVDQU b, 32 sums
#define STACK_ADD(at, sums, a, b) VPBROADCASTD at(R15), Y14; MULTIPLY_ADD(Y12, Y14, a); MULTIPLY_ADD(Y13, Y14, b)

// Each step interleaves two rows. R10 and R13 move along the columns, and BX and R15 down the rows.
#define STACK(EACH, tokens, columns, step) \
	ALIGNED_FRAME(R15);                  \
	EACH(STACK_WIDEN);                   \
	MOVQ       residueTile_w(AX), R10;   \
	MOVQ       DI, R13;                  \
	MOVQ       residueTile_cols(AX), CX; \
columns:                                 \
	EACH(STACK_LOAD);                    \
	MOVQ       R10, BX;                  \
	PCALIGN    $32;                      \
step:                                    \
	VMOVDQU    ROW_0, X13;               \
	VPUNPCKLBW ROW_1, X13, X12;          \
	VPUNPCKHBW ROW_1, X13, X13;          \
	VPMOVSXBW  X12, Y12;                 \
	VPMOVSXBW  X13, Y13;                 \
	EACH(STACK_ADD);                     \
	PREFETCHT1 (R14);                    \
	ADDQ       residueTile_fetchStep(AX), R14; \
	LEAQ       ROW_2, BX;                \
	ADDQ       $4, R15;                  \
	TESTB      $63, R15;                 \
	JNZ        step;                     \
	SUBQ       $64, R15;                 \
	EACH(STACK_STORE);                   \
	ADDQ       $16, R10;                 \
	ADDQ       $64, R13;                 \
	SUBQ       $16, CX;                  \
	JNZ        columns;                  \
	LEAQ       (DI)(R8*tokens), DI;      \
	SUBQ       $tokens, DX

// func addStackAVX2(args *residueTile)
TEXT ·addStackAVX2(SB), NOSPLIT, $320-8
	MOVQ args+0(FP), AX
	LOAD_RESIDUE_TILE
	LEAQ (R8)(R8*2), R12
	FIRST_TOKEN
	CMPQ DX, $4
	JLT  one

four:
	STACK(STACK_4, 4, columns4, step4)
	JZ   done
	CMPQ DX, $4
	JGE  four

one:
	STACK(STACK_1, 1, columns1, step1)
	JNZ one

done:
	VZEROUPPER
	RET
