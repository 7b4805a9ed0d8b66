#include "go_asm.h"
#include "textflag.h"

// Y15 holds the prime, and Y14 its inverse as a float. The first quotient is within a few of the right one, and the second is exact.
#define REDUCE(v) \
	VCVTDQ2PS v, Y4; VMULPS Y14, Y4, Y4; VCVTPS2DQ Y4, Y4; VPMULLD  Y15, Y4, Y4; VPSUBD Y4, v, v; \
	VCVTDQ2PS v, Y4; VMULPS Y14, Y4, Y4; VCVTPS2DQ Y4, Y4; VPMADDWD Y15, Y4, Y4; VPSUBD Y4, v, v

// Puts the lanes back in order after two rounds of packing.
DATA  unpacked<>(SB)/8, $0x0703060205010400
GLOBL unpacked<>(SB), RODATA|NOPTR, $8

// func reduceVector(dst *byte, values *int32, n int, prime int32)
TEXT ·reduceVector(SB), NOSPLIT, $0-28
	MOVQ         dst+0(FP), DI
	MOVQ         values+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVL         prime+24(FP), AX
	VMOVD        AX, X15
	VPBROADCASTD X15, Y15
	VCVTDQ2PS    Y15, Y14
	VMULPS       Y14, Y14, Y13
	VDIVPS       Y13, Y14, Y14
	VPMOVZXBD    unpacked<>(SB), Y13

step:
	VMOVDQU   (SI), Y0
	VMOVDQU   32(SI), Y1
	VMOVDQU   64(SI), Y2
	VMOVDQU   96(SI), Y3
	REDUCE(Y0)
	REDUCE(Y1)
	REDUCE(Y2)
	REDUCE(Y3)
	VPACKSSDW Y1, Y0, Y0
	VPACKSSDW Y3, Y2, Y2
	VPACKSSWB Y2, Y0, Y0
	VPERMD    Y0, Y13, Y0
	VMOVDQU   Y0, (DI)
	ADDQ      $128, SI
	ADDQ      $32, DI
	SUBQ      $32, CX
	JNZ       step
	VZEROUPPER
	RET

// A saturated sum shows whether the true one is out of range, since the range ends before a byte's does.
// func addResiduesVector(dst, a, b *byte, n int, prime int32)
TEXT ·addResiduesVector(SB), NOSPLIT, $0-36
	MOVQ         dst+0(FP), DI
	MOVQ         a+8(FP), SI
	MOVQ         b+16(FP), BX
	MOVQ         n+24(FP), CX
	MOVL         prime+32(FP), AX
	VMOVD        AX, X15
	VPBROADCASTB X15, Y15
	SHRL         $1, AX
	VMOVD        AX, X14
	VPBROADCASTB X14, Y14
	VPXOR        Y13, Y13, Y13
	VPSUBB       Y14, Y13, Y13
	XORL         AX, AX

step:
	VMOVDQU  (SI)(AX*1), Y0
	VMOVDQU  (BX)(AX*1), Y1
	VPADDSB  Y1, Y0, Y2
	VPADDB   Y1, Y0, Y0
	VPCMPGTB Y14, Y2, Y1
	VPCMPGTB Y2, Y13, Y2
	VPAND    Y15, Y1, Y1
	VPAND    Y15, Y2, Y2
	VPSUBB   Y1, Y0, Y0
	VPADDB   Y2, Y0, Y0
	VMOVDQU  Y0, (DI)(AX*1)
	ADDQ     $32, AX
	CMPQ     AX, CX
	JLT      step
	VZEROUPPER
	RET

// func topVector(values *byte, n int, half byte) byte
TEXT ·topVector(SB), NOSPLIT, $0-25
	MOVQ         values+0(FP), SI
	MOVQ         n+8(FP), CX
	VPBROADCASTB half+16(FP), Y1
	VPXOR        Y0, Y0, Y0

step:
	VPADDB       (SI), Y1, Y2
	VPMAXUB      Y2, Y0, Y0
	ADDQ         $32, SI
	SUBQ         $32, CX
	JNZ          step
	VEXTRACTI128 $1, Y0, X1
	VPMAXUB      X1, X0, X0
	VPSRLDQ      $8, X0, X1
	VPMAXUB      X1, X0, X0
	VPSRLDQ      $4, X0, X1
	VPMAXUB      X1, X0, X0
	VPSRLDQ      $2, X0, X1
	VPMAXUB      X1, X0, X0
	VPSRLDQ      $1, X0, X1
	VPMAXUB      X1, X0, X0
	VMOVD        X0, AX
	MOVB         AX, ret+24(FP)
	VZEROUPPER
	RET

// R8 holds the places to keep, and the low half of v the next eight bytes.
#define SIFT_EIGHT(v) \
	MOVBLZX R8, AX;                      \
	VMOVQ   sieve_places(BX)(AX*8), X3;  \
	VPSHUFB X3, v, X3;                   \
	VMOVQ   X3, (DI);                    \
	MOVBLZX sieve_counts(BX)(AX*1), AX;  \
	ADDQ    AX, DI;                      \
	SHRL    $8, R8

// func siftVector(dst, src *byte, n int, prime int32, table *sieve) int
TEXT ·siftVector(SB), NOSPLIT, $0-48
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVL         prime+24(FP), AX
	MOVQ         table+32(FP), BX
	DECL         AX
	VMOVD        AX, X15
	VPBROADCASTB X15, Y15
	SHRL         $1, AX
	VMOVD        AX, X14
	VPBROADCASTB X14, Y14

step:
	VMOVDQU      (SI), Y0
	VPMINUB      Y15, Y0, Y1
	VPCMPEQB     Y1, Y0, Y1
	VPMOVMSKB    Y1, R8
	VPSUBB       Y14, Y0, Y0
	VPSRLDQ      $8, Y0, Y1
	SIFT_EIGHT(X0)
	SIFT_EIGHT(X1)
	VEXTRACTI128 $1, Y0, X0
	VEXTRACTI128 $1, Y1, X1
	SIFT_EIGHT(X0)
	SIFT_EIGHT(X1)
	ADDQ         $32, SI
	SUBQ         $32, CX
	JNZ          step
	SUBQ         dst+0(FP), DI
	MOVQ         DI, ret+40(FP)
	VZEROUPPER
	RET

#define EIGHT_SUMS(F) F(0, Y0); F(1, Y1); F(2, Y2); F(3, Y3); F(4, Y4); F(5, Y5); F(6, Y6); F(7, Y7)
#define ZERO_SUM(i, sum) VXORPD sum, sum, sum
#define ADD_TERM(i, sum) VPMOVSXBD (4*i)(SI), X8; VCVTDQ2PD X8, Y8; VFMADD231PD Y8, Y13, sum

#define CENTRE(i, sum) \
	VMULPD       Y14, sum, Y8; \
	VROUNDPD     $8, Y8, Y8;   \
	VFNMADD231PD Y8, Y15, sum; \
	VCVTPD2DQY   sum, X8;      \
	VMOVDQU      X8, (16*i)(DI)(AX*4)

// func combineVector(dst *int32, n int, terms *Term, count int, modulus, inverse float64)
TEXT ·combineVector(SB), NOSPLIT, $0-48
	MOVQ         dst+0(FP), DI
	VBROADCASTSD modulus+32(FP), Y15
	VBROADCASTSD inverse+40(FP), Y14
	XORL         AX, AX

step:
	EIGHT_SUMS(ZERO_SUM)
	MOVQ terms+16(FP), BX
	MOVQ count+24(FP), CX

term:
	MOVQ         Term_Residues(BX), SI
	ADDQ         AX, SI
	VBROADCASTSD Term_Weight(BX), Y13
	EIGHT_SUMS(ADD_TERM)
	ADDQ         $Term__size, BX
	DECQ         CX
	JNZ          term
	EIGHT_SUMS(CENTRE)
	ADDQ         $32, AX
	CMPQ         AX, n+8(FP)
	JLT          step
	VZEROUPPER
	RET

#define FOUR_SUMS(F) F(0, Y0); F(1, Y1); F(2, Y2); F(3, Y3)
#define ADD_SQUARES(i, sum) VCVTPS2PD (16*i)(SI), Y4; VFMADD231PD Y4, Y4, sum
#define STORE_SUM(i, sum) VMOVUPD sum, (32*i)(DI)

// func wideSquaresVector(lanes *[16]float64, values *float32, n int)
TEXT ·wideSquaresVector(SB), NOSPLIT, $0-24
	MOVQ lanes+0(FP), DI
	MOVQ values+8(FP), SI
	MOVQ n+16(FP), CX
	FOUR_SUMS(ZERO_SUM)

step:
	FOUR_SUMS(ADD_SQUARES)
	ADDQ $64, SI
	SUBQ $16, CX
	JNZ  step
	FOUR_SUMS(STORE_SUM)
	VZEROUPPER
	RET

// func roundVector(dst *int32, values *float32, n int, scale float64) int64
TEXT ·roundVector(SB), NOSPLIT, $0-40
	MOVQ         dst+0(FP), DI
	MOVQ         values+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSD scale+24(FP), Y15
	VPXOR        Y0, Y0, Y0
	XORL         AX, AX

step:
	VCVTPS2PD    (SI)(AX*4), Y1
	VMULPD       Y15, Y1, Y1
	VCVTPD2DQY   Y1, X1
	VMOVDQU      X1, (DI)(AX*4)
	VPMOVSXDQ    X1, Y1
	VPMULDQ      Y1, Y1, Y1
	VPADDQ       Y1, Y0, Y0
	ADDQ         $4, AX
	CMPQ         AX, CX
	JLT          step
	VEXTRACTI128 $1, Y0, X1
	VPADDQ       X1, X0, X0
	VPSRLDQ      $8, X0, X1
	VPADDQ       X1, X0, X0
	VMOVQ        X0, AX
	MOVQ         AX, ret+32(FP)
	VZEROUPPER
	RET

// func addScaledVector(dst *float32, values *int32, steps *float32, n int, step float64)
TEXT ·addScaledVector(SB), NOSPLIT, $0-40
	MOVQ         dst+0(FP), DI
	MOVQ         values+8(FP), SI
	MOVQ         steps+16(FP), BX
	MOVQ         n+24(FP), CX
	VBROADCASTSD step+32(FP), Y15
	XORL         AX, AX

four:
	VCVTDQ2PD  (SI)(AX*4), Y0
	VCVTPS2PD  (BX)(AX*4), Y1
	VMULPD     Y15, Y0, Y0
	VMULPD     Y1, Y0, Y0
	VCVTPD2PSY Y0, X0
	VADDPS     (DI)(AX*4), X0, X0
	VMOVUPS    X0, (DI)(AX*4)
	ADDQ       $4, AX
	CMPQ       AX, CX
	JLT        four
	VZEROUPPER
	RET
