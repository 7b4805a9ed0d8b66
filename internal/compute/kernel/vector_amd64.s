#include "go_asm.h"
#include "textflag.h"
#include "constants.h"

CONSTANT(magnitude, 0x7fffffff)
CONSTANT(sign, 0x80000000)
CONSTANT(biases, 0x80808080)
CONSTANT(minusOnes, 0xffffffff)

// Undoes the interleaving of two rounds of packing: the indices 0, 4, 1, 5, 2, 6, 3, 7.
DATA  unpack<>(SB)/8, $0x0703060205010400
GLOBL unpack<>(SB), RODATA|NOPTR, $8

// Combines the lanes of v with OP, and leaves the result in all of them.
#define REDUCE(OP, v, spare) \
	VPERM2F128 $1, v, v, spare; \
	OP         spare, v, v;     \
	VPERMILPS  $0x4e, v, spare; \
	OP         spare, v, v;     \
	VPERMILPS  $0xb1, v, spare; \
	OP         spare, v, v

// Raises Y4 to cover the values of v, their pairs and their sets of four.
#define PEAK(v) \
	VANDPS     Y15, v, Y5;    \
	VPERMILPS  $0xb1, v, Y6;  \
	VADDPS     v, Y6, Y7;     \
	VANDPS     Y15, Y7, Y7;   \
	VANDPS     Y15, Y6, Y6;   \
	VADDPS     Y5, Y6, Y6;    \
	VMAXPS     Y7, Y5, Y5;    \
	VPERM2F128 $1, Y6, Y6, Y7; \
	VADDPS     Y7, Y6, Y6;    \
	VMULPS     Y14, Y6, Y6;   \
	VMAXPS     Y6, Y5, Y5;    \
	VMAXPS     Y5, Y4, Y4

#define ROUND(v) VMULPS Y5, v, v; VCVTPS2DQ v, v

// func quantiseVector(dst *Block, src *float32, blocks int)
TEXT ·quantiseVector(SB), NOSPLIT, $0-24
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         blocks+16(FP), CX
	VBROADCASTSS magnitude<>(SB), Y15
	VBROADCASTSS quadWeight<>(SB), Y14
	VBROADCASTSS largestQuant<>(SB), Y13
	VBROADCASTSS leastPeak<>(SB), Y12
	VBROADCASTSS biases<>(SB), Y11
	VBROADCASTSS minusOnes<>(SB), Y10
	VPMOVZXBD    unpack<>(SB), Y9

block:
	VMOVUPS (SI), Y0
	VMOVUPS 32(SI), Y1
	VMOVUPS 64(SI), Y2
	VMOVUPS 96(SI), Y3
	VMOVAPS Y12, Y4
	PEAK(Y0)
	PEAK(Y1)
	PEAK(Y2)
	PEAK(Y3)
	REDUCE(VMAXPS, Y4, Y5)
	VDIVPS  Y4, Y13, Y5
	VDIVSS  X13, X4, X4
	VMOVSS  X4, Block_scale(DI)

	ROUND(Y0)
	ROUND(Y1)
	ROUND(Y2)
	ROUND(Y3)
	VPACKSSDW Y1, Y0, Y0
	VPACKSSDW Y3, Y2, Y2
	VPACKSSWB Y2, Y0, Y0
	VPERMD    Y0, Y9, Y1
	VMOVDQU   Y1, Block_quants(DI)

	// Y0 has the first group of each run of eight in its low half, and the second in its high half.
	VPMADDUBSW   Y0, Y11, Y0
	VEXTRACTI128 $1, Y0, X1
	VPADDW       X1, X0, X1
	VMOVDQU      X1, Block_excess(DI)
	VPMADDWD     Y10, Y0, Y0
	REDUCE(VPADDD, Y0, Y1)
	VMOVD        X0, Block_counter(DI)

	ADDQ $(4*const_BlockSize), SI
	ADDQ $Block__size, DI
	DECQ CX
	JNZ  block
	VZEROUPPER
	RET

// Steps AX through CX values.
#define NEXT(loop) ADDQ $const_Lanes, AX; CMPQ AX, CX; JLT loop

// func sumSquaresVector(src *float32, n int) float32
TEXT ·sumSquaresVector(SB), NOSPLIT, $0-20
	MOVQ   src+0(FP), SI
	MOVQ   n+8(FP), CX
	XORL   AX, AX
	VXORPS Y0, Y0, Y0

loop:
	VMOVUPS     (SI)(AX*4), Y1
	VFMADD231PS Y1, Y1, Y0
	NEXT(loop)
	REDUCE(VADDPS, Y0, Y1)
	VMOVSS      X0, ret+16(FP)
	VZEROUPPER
	RET

// func scaleVector(dst, src *float32, n int, factor float32)
TEXT ·scaleVector(SB), NOSPLIT, $0-28
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSS factor+24(FP), Y0
	XORL         AX, AX

loop:
	VMULPS  (SI)(AX*4), Y0, Y1
	VMOVUPS Y1, (DI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// func halveVector(dst *float16.Float16, src *float32, n int)
TEXT ·halveVector(SB), NOSPLIT, $0-24
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSS largestHalf<>(SB), Y1
	VBROADCASTSS leastHalf<>(SB), Y2
	XORL         AX, AX

loop:
	// In this order of operands, a NaN stays one.
	VMINPS    (SI)(AX*4), Y1, Y0
	VMAXPS    Y0, Y2, Y0
	VCVTPS2PH $0, Y0, (DI)(AX*2)
	NEXT(loop)
	VZEROUPPER
	RET

#define LOAD_EXP \
	VBROADCASTSS expFloor<>(SB), Y6; \
	VBROADCASTSS log2E<>(SB), Y7;    \
	VBROADCASTSS ln2High<>(SB), Y8;  \
	VBROADCASTSS ln2Low<>(SB), Y9;   \
	VBROADCASTSS one<>(SB), Y10;     \
	VBROADCASTSS taylor2<>(SB), Y11; \
	VBROADCASTSS taylor3<>(SB), Y12; \
	VBROADCASTSS taylor4<>(SB), Y13; \
	VBROADCASTSS taylor5<>(SB), Y14; \
	VBROADCASTSS taylor6<>(SB), Y15

// Y1 = e^Y0, for Y0 up to expCeiling; Y0, Y2 and Y3 are lost. With Y0 = n ln 2 + r, a Taylor
// series gives e^r, and n is added to its exponent. Y3 masks what lies under expFloor.
#define EXP \
	VCMPPS       $5, Y6, Y0, Y3; \
	VMULPS       Y7, Y0, Y2;     \
	VCVTPS2DQ    Y2, Y2;         \
	VCVTDQ2PS    Y2, Y1;         \
	VFNMADD231PS Y8, Y1, Y0;     \
	VFNMADD231PS Y9, Y1, Y0;     \
	VMOVAPS      Y15, Y1;        \
	VFMADD213PS  Y14, Y0, Y1;    \
	VFMADD213PS  Y13, Y0, Y1;    \
	VFMADD213PS  Y12, Y0, Y1;    \
	VFMADD213PS  Y11, Y0, Y1;    \
	VFMADD213PS  Y10, Y0, Y1;    \
	VFMADD213PS  Y10, Y0, Y1;    \
	VPSLLD       $23, Y2, Y2;    \
	VPADDD       Y2, Y1, Y1;     \
	VANDPS       Y3, Y1, Y1

// func swigluVector(gate, up *float32, n int)
TEXT ·swigluVector(SB), NOSPLIT, $0-24
	MOVQ         gate+0(FP), DI
	MOVQ         up+8(FP), SI
	MOVQ         n+16(FP), CX
	LOAD_EXP
	VBROADCASTSS sign<>(SB), Y4
	VBROADCASTSS expCeiling<>(SB), Y5
	XORL         AX, AX

loop:
	VXORPS  (DI)(AX*4), Y4, Y0
	VMINPS  Y0, Y5, Y0
	EXP
	VADDPS  Y10, Y1, Y1
	VMOVUPS (DI)(AX*4), Y0
	VMULPS  (SI)(AX*4), Y0, Y0
	VDIVPS  Y1, Y0, Y0
	VMOVUPS Y0, (DI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// func swigluBackwardVector(gate, up, gradient *float32, n int)
TEXT ·swigluBackwardVector(SB), NOSPLIT, $0-32
	MOVQ         gate+0(FP), DI
	MOVQ         up+8(FP), SI
	MOVQ         gradient+16(FP), DX
	MOVQ         n+24(FP), CX
	LOAD_EXP
	VBROADCASTSS sign<>(SB), Y4
	VBROADCASTSS gateLimit<>(SB), Y5
	XORL         AX, AX

loop:
	VXORPS      (DI)(AX*4), Y4, Y0
	VMINPS      Y0, Y5, Y0
	EXP
	VADDPS      Y10, Y1, Y1
	VDIVPS      Y1, Y10, Y1        // the sigmoid
	VMOVUPS     (DI)(AX*4), Y0
	VMULPS      (DX)(AX*4), Y1, Y2
	VSUBPS      Y1, Y10, Y1
	VFMADD213PS Y10, Y0, Y1        // 1 + gate (1 - sigmoid)
	VMULPS      (SI)(AX*4), Y2, Y3
	VMULPS      Y1, Y3, Y3
	VMULPS      Y0, Y2, Y2
	VMOVUPS     Y3, (DI)(AX*4)
	VMOVUPS     Y2, (SI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// func softmaxVector(scores *float32, n int) (peak, sum float32)
TEXT ·softmaxVector(SB), NOSPLIT, $0-24
	MOVQ    scores+0(FP), DI
	MOVQ    n+8(FP), CX
	VMOVUPS (DI), Y4
	XORL    AX, AX

largest:
	VMAXPS (DI)(AX*4), Y4, Y4
	NEXT(largest)
	REDUCE(VMAXPS, Y4, Y0)
	LOAD_EXP
	VXORPS Y5, Y5, Y5
	XORL   AX, AX

loop:
	VMOVUPS (DI)(AX*4), Y0
	VSUBPS  Y4, Y0, Y0
	EXP
	VMOVUPS Y1, (DI)(AX*4)
	VADDPS  Y1, Y5, Y5
	NEXT(loop)
	REDUCE(VADDPS, Y5, Y0)
	VMOVSS  X4, peak+16(FP)
	VMOVSS  X5, sum+20(FP)
	VZEROUPPER
	RET
